"""Which outputs and signatures make up a work-up's note. A note is rendered from these, and is never stored."""

import uuid

from workup.workflows.records import NoteVersion, WorkupRecord

_NAMESPACE = uuid.UUID("6b0f6f0e-5d0b-4a55-9d0c-2f6f1c8f7a31")


def current(workup: WorkupRecord) -> NoteVersion:
    """Returns the note version of the work-up's current outputs, whether or not they are signed."""
    jobs = [job.id for job in workup.outputs]
    if not workup.signed and workup.signed_notes and workup.signed_notes[-1].jobs == jobs:
        return workup.signed_notes[-1]
    finished = workup.finished_stages
    return NoteVersion(
        id=str(uuid.uuid5(_NAMESPACE, " ".join([workup.id, *jobs]))),
        jobs=jobs,
        signatures=_signatures_within(workup, jobs),
        skipped=workup.skipped,
        missing=[each for each in dict.fromkeys([*workup.chain_stages, *workup.stages]) if each not in finished],
        is_final=workup.signed,
    )


def signed(workup: WorkupRecord) -> list[NoteVersion]:
    """Returns each note version that has been fully signed, oldest first, including any new signatures."""
    found = list(workup.signed_notes)
    if workup.signed:
        latest = current(workup)
        return [*(each for each in found if each.id != latest.id), latest]
    if found and set(found[-1].jobs) <= {job.id for job in workup.steps}:
        # The last signed version can still be co-signed while a resume runs.
        found[-1] = found[-1].model_copy(update={"signatures": _signatures_within(workup, found[-1].jobs)})
    return found


def _signatures_within(workup: WorkupRecord, jobs: list[str]) -> list[int]:
    return [each.ledger_seq for each in workup.signatures if each.seen.keys() <= set(jobs)]
