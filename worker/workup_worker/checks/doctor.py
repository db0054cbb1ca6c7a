"""The worker's part of `workup doctor`: loads what a worker would, and prints each finding as a line of JSON."""

import json
from collections.abc import Iterator

from workup.errors import JobError, SetupError
from workup.stages import load_stage_config
from workup.system import Settings, load_settings
from workup.types import Diagnostic, Generation, Message
from workup_worker.engine import Generator, Run, load_generator


def check_model(settings: Settings) -> Iterator[Diagnostic]:
    try:
        generator = load_generator(settings, load_stage_config(settings))
    except SetupError as error:
        yield Diagnostic("error", "model", error.message)
        return
    info = generator.info
    runner = f"the {info.runner} runner" + (f" on its {info.backend} back end" if info.backend else "")
    where = f"vLLM {info.vllm_version} generates, with" if info.vllm_version else f"{info.device}, with {runner} and"
    yield Diagnostic("ok", "device", f"{where} slots for {info.slots}.")
    if info.runner_note and not info.vllm_version:
        yield Diagnostic("warning", "device", info.runner_note)
    yield from (Diagnostic("warning", "model", each) for each in info.warnings)
    weights = "the server's weights, which are not hashed" if info.vllm_version else info.quantization
    yield Diagnostic("ok", "model", f"{info.base_model_id} ({weights}), context {info.context_size}.")
    for stage in info.fingerprints:
        try:
            _write_a_token(generator, stage)
        except JobError as error:
            yield Diagnostic("error", "adapters", f"{stage} does not generate: {error}")
        else:
            yield Diagnostic("ok", "adapters", f"{stage} generates, on {info.adapters.get(stage, 'the bare base')}.")


def _write_a_token(generator: Generator, stage: str) -> None:
    run, hello = Run(), Generation(stage=stage, messages=[Message(role="user", content="Hello")], max_new_tokens=1)
    if invocation := generator.info.invocations.get(stage):
        hello = Generation(stage=stage, prompt_token_ids=invocation, max_new_tokens=1)
    generator.start(run, generator.prepare(hello), alone=False, rank=0)
    run.done.wait()
    if run.last is None:
        raise JobError("generation_failed", "The vLLM server failed or changed during the check. Run it again.")
    if run.last.error:
        raise run.last.error


if __name__ == "__main__":
    for finding in check_model(load_settings()):
        print(json.dumps(finding), flush=True)
