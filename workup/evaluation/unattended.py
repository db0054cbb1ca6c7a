"""Runs a row when nobody is there to answer a question or to give findings."""

from functools import lru_cache

from workup.client import Client
from workup.errors import WorkupError
from workup.types import Job, JobRequest, StageInfo, Workup, WorkupRequest

NEEDS_INPUT = "needs_input"


def submit(client: Client, request: JobRequest | WorkupRequest, key: str) -> Job | Workup:
    """Treats a case as a finished transcript. A case that is certain to wait for findings is refused before it runs."""
    if isinstance(request, WorkupRequest):
        chain = _stages_of(client, request.release, request.chain)
        stages = [stage for stage in chain if not request.stages or stage.name in request.stages]
        for stage in stages:
            is_certain = stage.needs_input_in(request.chain) and not (stage.when or stage.for_each or stage.interview)
            if is_certain and stage.name not in request.inputs:
                raise WorkupError(NEEDS_INPUT, _missing_input_message(stage.name))
        if any(stage.interview for stage in stages):
            request = request.model_copy(update={"interviewed": True})
    return client.submit(request, idempotency_key=key)


def wait(client: Client, item: Job | Workup) -> Job | Workup:
    """If the work-up stops to wait for findings, this cancels it and raises `WorkupError`."""
    while isinstance(item := client.wait(item), Workup) and item.status == NEEDS_INPUT and item.waiting_for:
        if not item.waiting_for.turn:
            client.cancel(item)
            raise WorkupError(
                NEEDS_INPUT, f"{_missing_input_message(item.waiting_for.stage)} The work-up {item.id} was cancelled."
            )
        # This happens when a past case that had no interview runs on a release that has one.
        item = client.end_interview(item)
    return item


@lru_cache(maxsize=4)
def _stages_of(client: Client, release: str | None, chain: str | None) -> list[StageInfo]:
    known = client.stages(release)
    return [stage for stage in known.stages if stage.name in known.chains.get(chain or "", known.chain)]


def _missing_input_message(stage: str) -> str:
    return f"The stage {stage} waits for its input, and the case has no inputs.{stage}."
