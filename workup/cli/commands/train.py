"""`workup train`: prepares a training run, and then starts it in the worker's package, which has torch."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workup.cli.commands.options import Encoding, Url, from_options, open_session
from workup.cli.commands.processes import exec_command
from workup.cli.terminal import print_status
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.types.training import TrainingPlan

app = typer.Typer()


@app.command()
def train(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A file that `workup dataset` wrote.")],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="The folder for the new release. Give the same folder again to resume a stopped run."
        ),
    ],
    stage: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="The stage to train. Repeat it for several stages. Default: every stage in the dataset.",
        ),
    ] = None,
    release: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The release to start from, or the path of a stage file. Default: the server's default release.",
        ),
    ] = None,
    from_scratch: Annotated[
        bool,
        typer.Option("--from-scratch", help="Start from new weights, with the existing adapter's rank and layers."),
    ] = False,
    activated: Annotated[
        bool,
        typer.Option(
            "--activated",
            help="Train an activated LoRA adapter, which applies only to the end of the prompt, so that stages can "
            "share the cached case.",
        ),
    ] = False,
    invocation: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The words of the stage's template at which activated LoRA begins. It implies --activated. Default: "
            "the end of the last message.",
        ),
    ] = None,
    rank: Annotated[
        int | None, typer.Option(help="The LoRA rank of a new adapter. Default: the existing adapter's, or else 16.")
    ] = None,
    epochs: Annotated[float, typer.Option(help="How many passes to make over the examples.")] = 3,
    learning_rate: Annotated[float, typer.Option(help="The optimiser's learning rate.")] = 2e-4,
    batch_size: Annotated[
        int, typer.Option(help="How many examples each optimiser step uses. It does not change the memory needed.")
    ] = 1,
    held_out: Annotated[
        float, typer.Option(help="The share of groups that are not trained on, and only measure the validation loss.")
    ] = 0.1,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 0,
    encoding: Encoding = None,
    url: Url = None,
) -> None:
    """Train adapters on a dataset, to make a new release.

    Example: workup train reviewed.jsonl --stage hpi --out v2

    Give the output folder to `workup release add`. This needs Workup's `train` extra.
    """
    from workup.cli.stack import commands
    from workup.datasets.examples import read_examples, stages_to_train
    from workup.system import file_lock, write_private
    from workup.types import hash_file
    from workup.types.training import PLAN_FILE, START_FOLDER, WORK_FOLDER, TrainingOptions, TrainingPlan

    command = commands.python_module("workup_worker.training", "train", str(out))
    if dataset.exists() and not dataset.is_file():
        raise SetupError(f"{dataset} is not a plain file. Name the file that `workup dataset` wrote.")
    options = from_options(
        TrainingOptions,
        stages=stages_to_train(dataset, read_examples(dataset, encoding), stage or []),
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
            with file_lock(work / PLAN_FILE, wait=False):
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
        _fetch_starting_release(plan, work / START_FOLDER, url)
    write_private(work / PLAN_FILE, plan.model_dump_json())
    exec_command(command)


def _fetch_starting_release(plan: "TrainingPlan", folder: Path, url: str | None) -> None:
    """Writes the release to start from into `folder`, and records the server's base model in the plan."""
    from workup.stages import ReleaseDefinition
    from workup.stages.bundle import STAGE_FILE, read_bundle
    from workup.stages.export import write_release

    def check(definition: ReleaseDefinition, name: str) -> ReleaseDefinition:
        if missing := [each for each in plan.options.stages if each not in definition.stages]:
            raise SetupError(f"{name} has no stage {missing[0]}. It has {', '.join(definition.stages)}.")
        if definition.on_vllm:
            raise SetupError(f"The adapters of {name} are on a vLLM server. Give --release a stage file that has them.")
        for stage in (each for each, keys in definition.stages.items() if not keys.adapter):
            print_status(
                f"{name} has no adapter for {stage}. In the new release, that stage runs on the base unless trained."
            )
        # The folder is private, because an adapter's weights can reveal the text that it was trained on.
        folder.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        print_status(f"Starting from {name}.")
        return definition

    named = plan.options.release
    if named and ("/" in named or named.endswith(".toml") or Path(named, STAGE_FILE).is_file()):
        bundle = read_bundle(Path(named), plan.encoding)
        return write_release(folder, check(bundle.definition, named), bundle.piece)
    with open_session(url) as session:
        if not (named := named or session.client.releases().default):
            raise SetupError("The server has no release yet. Give --release a stage file to start from.")
        definition = check(session.client.release_definition(named), f"the release {named}")
        write_release(folder, definition, session.client.piece)
        for engine in [each.engine for each in session.client.workers() if each.engine][:1]:
            plan.base_model_id, plan.quantization = engine.base_model_id, engine.quantization
