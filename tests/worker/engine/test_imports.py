"""The engine's modules have no import cycle, even one hidden under TYPE_CHECKING or inside a function."""

import graphlib

import pytest


def test_no_module_of_the_engine_is_in_an_import_cycle():
    graph = pytest.importorskip("grimp").build_graph("workup_worker", cache_dir=None)
    modules = {"workup_worker.engine", *graph.find_descendants("workup_worker.engine")}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    # This raises CycleError, which lists the modules of the cycle.
    graphlib.TopologicalSorter(imports).prepare()
