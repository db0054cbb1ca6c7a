"""Runs a training plan: checks every example, trains each stage, and writes the release."""

import shutil
import tomllib
import warnings
from contextlib import ExitStack
from pathlib import Path

from workup.datasets.examples import read_examples
from workup.errors import SetupError, pluralize
from workup.stages.bundle import STAGE_FILE, read_stage_config
from workup.stages.export import as_toml
from workup.system import Settings, file_lock, write_private
from workup.types.training import PLAN_FILE, START_FOLDER, WORK_FOLDER, TrainingOptions, TrainingPlan
from workup_worker.engine.failures import is_out_of_memory
from workup_worker.engine.loading.peft_methods import INVOCATION_KEY, read_adapter_config
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.types import ModelSources
from workup_worker.training import adapters, examples
from workup_worker.training.examples import StageExamples
from workup_worker.training.tokens import Encoder
from workup_worker.training.trainer import fit, say

# In the work folder: the adapters that are finished. No stage has a name with a hyphen.
_FINISHED = "finished-adapters"


def run_plan(settings: Settings, out: Path) -> None:
    work = out / WORK_FOLDER
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(work / PLAN_FILE, wait=False))
        except TimeoutError:
            raise SetupError(f"Another `workup train` is writing to {out}.") from None
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        plan = TrainingPlan.model_validate_json((work / PLAN_FILE).read_bytes())
        _train_stages(_with_servers_base(settings, plan), plan, work)
        _write_release(out, plan.options.stages)
    shutil.rmtree(work)
    print(f"Wrote {out}. Add it with `workup release add {out} --name NAME`, and compare it on other cases.")


def _with_servers_base(settings: Settings, plan: TrainingPlan) -> Settings:
    theirs = {"base_model_id": plan.base_model_id, "quantization": plan.quantization}
    unset = {name for name in theirs if name not in settings.model_fields_set or not getattr(settings, name)}
    return settings.model_copy(update={name: theirs[name] for name in unset if theirs[name]})


def _train_stages(settings: Settings, plan: TrainingPlan, work: Path) -> None:
    options, stage_config = plan.options, read_stage_config(work / START_FOLDER / STAGE_FILE)
    sources = resolve_sources(settings, stage_config)
    encoder, rows = Encoder(settings, stage_config, sources), read_examples(plan.dataset, plan.encoding)
    prepared = [examples.prepare(plan.dataset, rows, stage, encoder, options) for stage in options.stages]
    invocations = [_invocation(data, encoder, sources, options) for data in prepared]
    for line in filter(None, [sources.warning]):
        say(line)
    say(f"The base is {sources.base.name}, with quantization {settings.quantization}, on {sources.device}.")
    for data, invocation in zip(prepared, invocations, strict=True):
        if (finished := work / _FINISHED / data.stage).is_dir():
            continue
        old = sources.adapters.get(data.stage)
        continued = adapters.is_continued(old, options, invocation)
        _describe(data, continued, invocation)
        model = adapters.with_adapter(adapters.load_base(settings, sources), old, options, invocation)
        try:
            fit(model, encoder.tokenizer, data, options, checkpoints := work / f"{data.stage}-checkpoints")
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            longest = max(data.tokens, key=lambda line: sum(map(len, data.tokens[line])))
            raise SetupError(f"{sources.device} ran out of memory. The longest example is on line {longest}.") from None
        jobs = [job for line in data.training if (job := data.examples[line].job_id)]
        adapters.save(model, checkpoints / "adapter", sources.base, old, jobs, continued)
        finished.parent.mkdir(exist_ok=True)
        (checkpoints / "adapter").rename(finished)
        del model


def _invocation(
    data: StageExamples, encoder: Encoder, sources: ModelSources, options: TrainingOptions
) -> list[int] | None:
    """None for ordinary LoRA. An adapter that is activated stays so."""
    old = sources.adapters.get(data.stage)
    found = read_adapter_config(old).get(INVOCATION_KEY) if old else None
    if options.invocation or (options.activated and not found):
        found = encoder.invocation(data.stage, [each.prompt for each in data.tokens.values()], options.invocation)
    if found:
        data.require_invocation(found, encoder)
    adapters.check_options(data.stage, old, options, found)
    return found


def _describe(data: StageExamples, continued: bool, invocation: list[int] | None) -> None:
    what = f"{'continuing its' if continued else 'training a new'} {'activated ' * bool(invocation)}adapter"
    longest = max(sum(map(len, each)) for each in data.tokens.values())
    held_out = f"{len(data.held_out):,} held out" if data.held_out else "none held out, so no held-out loss"
    sizes = f"{pluralize(len(data.training), 'example')}, with {held_out}. The longest has {longest:,} tokens"
    say(f"{data.stage}: {what} on {sizes}.")
    if count := data.not_as_served:
        say(
            f"Warning: {pluralize(count, 'prompt')} had other tokens when served. Check that the base, the tokenizer "
            "and the chat template here are those of the workers that will run this release."
        )


def _write_release(out: Path, trained: list[str]) -> None:
    """The stage file comes last, so that an unfinished folder cannot be added."""
    start, finished = out / WORK_FOLDER / START_FOLDER, out / WORK_FOLDER / _FINISHED
    left_out = {STAGE_FILE, *trained}
    for each in [*(each for each in start.iterdir() if each.name not in left_out), *finished.iterdir()]:
        if each.is_dir():
            shutil.copytree(each, out / each.name, dirs_exist_ok=True)
        else:
            shutil.copyfile(each, out / each.name)
    table = tomllib.loads((start / STAGE_FILE).read_text("utf-8"))
    for stage in trained:
        table["stages"][stage]["adapter"] = stage
    write_private(out / STAGE_FILE, as_toml(table))
