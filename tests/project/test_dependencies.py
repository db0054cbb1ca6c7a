"""Whatever the source imports is declared, under an extra that is installed wherever that source runs."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imported(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folder", "extras"),
    [
        ("workup", ["all", "api", "media"]),
        ("api", ["api", "media"]),
        ("worker", ["worker", "media", "train", "triton"]),
    ],
)
def test_every_import_is_declared(folder, extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    homes = packages_distributions()
    outside = {name for name in imported(folder) if name not in sys.stdlib_module_names and "workup" not in name}
    assert {name for name in outside if declared.isdisjoint(map(canonicalize_name, homes.get(name, [name])))} == set()
