"""The worker's part of `workup doctor`: loads what a worker would, and prints each finding as a line of JSON."""

import json
from collections.abc import Iterator

from workup.errors import JobError, SetupError
from workup.stages import load_lineup
from workup.system import Settings, load_settings
from workup.types import Finding, Generation, Message
from workup_worker.engine import load_engine


def examine(settings: Settings) -> Iterator[Finding]:
    try:
        engine = load_engine(settings, load_lineup(settings))
    except SetupError as error:
        yield Finding("error", "model", error.message)
        return
    info = engine.info
    runner = f"the {info.runner} runner" + (f" on its {info.backend} back end" if info.backend else "")
    yield Finding("ok", "device", f"{info.device}, with {runner} and slots for {info.slots}.")
    if info.runner_note:
        yield Finding("warning", "device", info.runner_note)
    yield from (Finding("warning", "model", each) for each in info.warnings)
    yield Finding("ok", "model", f"{info.base_model_id} ({info.quantization}), context {info.context_size}.")
    for stage in info.fingerprints:
        try:
            engine.generate(Generation(stage=stage, messages=[Message(role="user", content="Hello")], max_new_tokens=1))
        except JobError as error:
            yield Finding("error", "adapters", f"{stage} does not generate: {error}")
        else:
            yield Finding("ok", "adapters", f"{stage} generates, on {info.adapters.get(stage, 'the bare base')}.")


if __name__ == "__main__":
    for finding in examine(load_settings()):
        print(json.dumps(finding), flush=True)
