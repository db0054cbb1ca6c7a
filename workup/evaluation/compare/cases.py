"""The cases to compare: the rows of a batch file, or past work-ups on the server."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from workup.client import Client
from workup.datasets import attachments
from workup.errors import SetupError, WorkupError, pluralize
from workup.evaluation import unattended
from workup.evaluation.options import BatchOptions
from workup.evaluation.profile import profile_file
from workup.evaluation.reporting import Reporter
from workup.evaluation.results import with_release
from workup.evaluation.rows import Row, attachments_of, read_rows
from workup.types import Job, RerunRequest, Workup, WorkupRequest, hash_file, hash_structure

# Marks everything that a comparison runs, here or in the console, so that `--past` never picks those runs.
COMPARISON_METADATA = {"made_by": "compare"}


@dataclass(frozen=True)
class Case:
    index: int
    # The columns that identify the case in the output.
    columns: dict[str, Any]
    # Its arguments are the client, a release's name and an idempotency key.
    submit: Callable[[Client, str, str], Job | Workup]
    media_bytes: int = 0


class FileCases:
    def __init__(self, source: Path, options: BatchOptions, reporter: Reporter) -> None:
        """Raises `SetupError` if no row of the file could run."""
        self.source, self.options, self.name = source, options, source.name
        profile = profile_file(source, options)
        self.count = profile.rows
        for remark in profile.remarks.values():
            reporter.report(f"{source}: {remark}")

    def digest(self) -> str:
        files = (
            attachments.hash_attachments(attachments_of(self.source, self.options))
            if self.options.attach_column
            else None
        )
        return hash_structure([hash_file(self.source), files])

    def has_answers(self) -> bool:
        return any(row.answer is not None for row in read_rows(self.source, self.options, to_send=False))

    def after(self, done: int) -> Iterator[Case]:
        for row in read_rows(self.source, self.options, done):
            columns = {"line": row.line, "prompt": row.prompt, "ground_truth_response": row.answer}
            yield Case(row.index, columns, partial(_submit, row), row.media_bytes)


class PastCases:
    """The server copies each case and links the copy to the original, so that erasing the original erases both."""

    name = "Past work-ups"

    def __init__(self, wanted: int, options: BatchOptions) -> None:
        self.wanted, self.options = wanted, options
        self.ids: list[str] = []

    @property
    def count(self) -> int:
        return len(self.ids)

    def digest(self) -> str:
        return hash_structure(["past", self.wanted])

    def choose(self, client: Client, reporter: Reporter) -> list[str]:
        """Picks the newest work-ups. A reviewer can see everyone's, but only an admin may rerun someone else's."""
        caller = client.identity()
        workups = client.workups(owner=None if caller.admin else caller.name)
        found = (each.id for each in workups if _is_original(each, self.options.chain))
        ids = list(islice(found, self.wanted))
        which = f" of the chain {self.options.chain}" if self.options.chain else ""
        if not ids:
            wanted = "that has ended, still has its text, and is neither rejected nor a trial run"
            raise SetupError(f"This key has no work-up{which} {wanted}. Give CASES.")
        if len(ids) < self.wanted:
            reporter.report(f"Only {pluralize(len(ids), 'past work-up')}{which} can be run again.")
        return ids

    def after(self, done: int) -> Iterator[Case]:
        for index, original in islice(enumerate(self.ids), done, None):
            yield Case(index, {"original": original, "ground_truth_response": None}, partial(self._rerun, original))

    def _rerun(self, original: str, client: Client, release: str, key: str) -> Workup:
        given = {"stages", "max_new_tokens", "on_limit", "on_cut"}
        limits = self.options.model_dump(include=given, exclude_none=True)
        asked = RerunRequest(**limits, release=release, priority="low", metadata=COMPARISON_METADATA, skip_review=True)
        if (workup := client.workup(original)).status == "rejected":
            raise WorkupError("rejected", "A reviewer has rejected it since the comparison began.")
        return client.rerun(workup, asked, idempotency_key=key)


def _submit(row: Row, client: Client, release: str, key: str) -> Job | Workup:
    if row.problem or not row.request:
        raise WorkupError("invalid_request", str(row.problem))
    marks = {
        "metadata": COMPARISON_METADATA,
        **({"skip_review": True} if isinstance(row.request, WorkupRequest) else {}),
    }
    return unattended.submit(client, with_release(row.request, release).model_copy(update=marks), key)


def _is_original(workup: Workup, chain: str | None) -> bool:
    """Replays and trial runs only repeat a case, and a rejected work-up may be about the wrong patient."""
    is_whole = workup.ended and workup.status != "needs_input" and all(job.text_state == "kept" for job in workup.jobs)
    is_trial = workup.review is not None and workup.review.state == "skipped"
    is_repeat = workup.replay_of or is_trial or workup.jobs[0].metadata == COMPARISON_METADATA
    return is_whole and not is_repeat and workup.status != "rejected" and chain in (None, workup.chain)
