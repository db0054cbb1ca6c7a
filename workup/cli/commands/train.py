"""`workup train`: gathers what a run starts from, and hands over to the worker's package, which has torch."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workup.cli.commands.options import Encoding, Url, connected, from_options
from workup.cli.commands.processes import become
from workup.cli.terminal import tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.types.training import TrainingPlan

app = typer.Typer()


@app.command()
def train(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="What `workup dataset` wrote.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets the new release. Name it again to resume.")],
    stage: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="May be repeated. Default: each one in the dataset.")
    ] = None,
    release: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The release to start from, or a stage file. Default: the server's default."),
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Keep the adapter's rank and layers, but not its weights.")
    ] = False,
    activated: Annotated[bool, typer.Option("--activated", help="Train activated LoRA.")] = False,
    invocation: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Where activated LoRA begins. Default: the end of the last message."),
    ] = None,
    rank: Annotated[int | None, typer.Option(help="Of a new adapter. Default: the old one's, or else 16.")] = None,
    epochs: Annotated[float, typer.Option(help="Passes over the examples.")] = 3,
    learning_rate: float = 2e-4,
    batch_size: Annotated[int, typer.Option(help="Examples in each step. It does not change the memory needed.")] = 1,
    held_out: Annotated[float, typer.Option(help="The share of groups that only measure the loss.")] = 0.1,
    seed: int = 0,
    encoding: Encoding = None,
    url: Url = None,
) -> None:
    """Train a stage's adapter on a dataset, and write a folder that `workup release add` takes."""
    from workup.cli.stack import commands
    from workup.datasets.examples import read_examples, stages_in
    from workup.system import lock_on, write_private
    from workup.types import hash_file
    from workup.types.training import PLAN_FILE, START_FOLDER, WORK_FOLDER, TrainingOptions, TrainingPlan

    command = commands.module("workup_worker.training", "train", str(out))
    if dataset.exists() and not dataset.is_file():
        raise SetupError(f"{dataset} is not a plain file. Name the file that `workup dataset` wrote.")
    options = from_options(
        TrainingOptions,
        stages=stages_in(dataset, read_examples(dataset, encoding), stage or []),
        dataset_sha256=hash_file(dataset),
        release=release,
        from_scratch=from_scratch,
        activated=activated or invocation is not None,
        invocation=invocation,
        rank=rank,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        held_out=held_out,
        seed=seed,
    )
    plan, work = TrainingPlan(options=options, dataset=dataset, encoding=encoding), out / WORK_FOLDER
    if (work / PLAN_FILE).is_file():
        try:
            with lock_on(work / PLAN_FILE, wait=False):
                pass
        except TimeoutError:
            raise SetupError(f"Another `workup train` is writing to {out}.") from None
    if (work / PLAN_FILE).is_file() and any(work.glob("*/checkpoint-*")):
        earlier = TrainingPlan.model_validate_json((work / PLAN_FILE).read_bytes())
        if earlier.options != options:
            raise SetupError(f"{out} has an unfinished run with other data or options. Delete it, or name another.")
        plan = earlier.model_copy(update={"dataset": dataset})
    elif out.exists() and (not out.is_dir() or any(each != work for each in out.iterdir())):
        raise SetupError(f"{out} is not an empty folder. Name a new one in --out.")
    else:
        shutil.rmtree(work, ignore_errors=True)
        _fetch_start(plan, work / START_FOLDER, url)
    write_private(work / PLAN_FILE, plan.model_dump_json())
    become(command)


def _fetch_start(plan: "TrainingPlan", folder: Path, url: str | None) -> None:
    """Writes the release to start from into `folder`, and notes the server's base in the plan."""
    from workup.stages import Definition
    from workup.stages.bundle import STAGE_FILE, read_bundle
    from workup.stages.export import write_release

    def check(definition: Definition, name: str) -> Definition:
        if missing := [each for each in plan.options.stages if each not in definition.stages]:
            raise SetupError(f"{name} has no stage {missing[0]}. It has {', '.join(definition.stages)}.")
        if definition.on_vllm:
            raise SetupError(f"The adapters of {name} are on a vLLM server. Give --release a stage file that has them.")
        for stage in (each for each, keys in definition.stages.items() if not keys.adapter):
            tell(f"{name} has no adapter for {stage}. In the new release, that stage runs on the base unless trained.")
        # An adapter's weights can give away the text that it was trained on.
        folder.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        tell(f"Starting from {name}.")
        return definition

    named = plan.options.release
    if named and ("/" in named or named.endswith(".toml") or Path(named, STAGE_FILE).is_file()):
        bundle = read_bundle(Path(named), plan.encoding)
        return write_release(folder, check(bundle.definition, named), bundle.piece)
    with connected(url) as session:
        if not (named := named or session.client.releases().default):
            raise SetupError("The server has no release yet. Give --release a stage file to start from.")
        definition = check(session.client.release_definition(named), f"the release {named}")
        write_release(folder, definition, session.client.piece)
        for engine in [each.engine for each in session.client.workers() if each.engine][:1]:
            plan.base_model_id, plan.quantization = engine.base_model_id, engine.quantization
