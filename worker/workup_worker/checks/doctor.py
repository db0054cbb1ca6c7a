"""The worker's part of `workup doctor`: loads what a worker would, and prints each finding as a line of JSON."""

from collections.abc import Iterator

from workup.doctor import Finding, failure, ok, warning
from workup.errors import JobError, SetupError
from workup.generation import Generation, Message
from workup.settings import Settings, load_settings
from workup.stages import load_lineup
from workup_worker.engine import load_engine


def examine(settings: Settings) -> Iterator[Finding]:
    try:
        engine = load_engine(settings, load_lineup(settings))
    except SetupError as error:
        yield failure("model", error)
        return
    info = engine.info
    runner = f"the {info.runner} runner" + (f" on its {info.backend} back end" if info.backend else "")
    yield ok("device", f"{info.device}, with {runner} and slots for {info.slots}.")
    if info.runner_note:
        yield warning("device", info.runner_note)
    yield from (warning("model", each) for each in info.warnings)
    yield ok("model", f"{info.base_model_id}, quantisation {info.quantization}, context {info.context_size}.")
    for stage in info.fingerprints:
        try:
            engine.generate(Generation(stage=stage, messages=[Message(role="user", content="Hello")], max_new_tokens=1))
        except JobError as error:
            yield failure("adapters", SetupError(f"{stage} does not generate: {error}"))
        else:
            yield ok("adapters", f"{stage} generates, on {info.adapters.get(stage, 'the bare base')}.")


if __name__ == "__main__":
    for finding in examine(load_settings()):
        print(finding.model_dump_json(), flush=True)
