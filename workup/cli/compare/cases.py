"""What is compared: the rows of a batch file, or work-ups that the server holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from workup.cli.batch import attachments
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.results import on_release
from workup.cli.batch.rows import Row, files_of, read_rows
from workup.cli.batch.survey import survey_of
from workup.cli.terminal import counted, tell
from workup.client import Client
from workup.errors import SetupError, WorkupError
from workup.types import Job, RerunRequest, Workup, WorkupRequest, hash_file, hash_structure

# The `metadata` of all that a comparison runs, here or in the console. No later one takes those for past work-ups.
MARK = {"made_by": "compare"}


@dataclass(frozen=True)
class Case:
    index: int
    # Its columns of the output.
    about: dict[str, Any]
    # Takes a release and an idempotency key.
    submit: Callable[[Client, str, str], Job | Workup]
    media_bytes: int = 0


class FileCases:
    def __init__(self, source: Path, recipe: Recipe) -> None:
        """Raises for a file of which no row could run."""
        self.source, self.recipe, self.name = source, recipe, source.name
        survey = survey_of(source, recipe)
        self.count = survey.rows
        for remark in survey.remarks.values():
            tell(f"{source}: {remark}")

    def digest(self) -> str:
        files = attachments.digest(files_of(self.source, self.recipe)) if self.recipe.attach_column else None
        return hash_structure([hash_file(self.source), files])

    def has_answers(self) -> bool:
        return any(row.answer is not None for row in read_rows(self.source, self.recipe, to_send=False))

    def after(self, done: int) -> Iterator[Case]:
        for row in read_rows(self.source, self.recipe, done):
            about = {"line": row.line, "prompt": row.prompt, "ground_truth_response": row.answer}
            yield Case(row.index, about, partial(_submit, row), row.media_bytes)


class PastCases:
    """The server copies each case itself, and links the copy to its origin, so that one erasure takes both."""

    name = "Past work-ups"

    def __init__(self, wanted: int, recipe: Recipe) -> None:
        self.wanted, self.recipe = wanted, recipe
        self.ids: list[str] = []

    @property
    def count(self) -> int:
        return len(self.ids)

    def digest(self) -> str:
        return hash_structure(["past", self.wanted])

    def choose(self, client: Client) -> list[str]:
        """The newest."""
        found = (each.id for each in client.workups() if _is_original(each, self.recipe.chain))
        ids = list(islice(found, self.wanted))
        which = f" of the chain {self.recipe.chain}" if self.recipe.chain else ""
        if not ids:
            raise SetupError(f"This key sees no work-up{which} that has ended and still has its text. Give CASES.")
        if len(ids) < self.wanted:
            tell(f"Only {counted(len(ids), 'past work-up')}{which} can be run again.")
        return ids

    def after(self, done: int) -> Iterator[Case]:
        for index, original in islice(enumerate(self.ids), done, None):
            yield Case(index, {"original": original, "ground_truth_response": None}, partial(self._rerun, original))

    def _rerun(self, original: str, client: Client, release: str, key: str) -> Workup:
        given = {"stages", "max_new_tokens", "on_limit", "on_cut"}
        options = self.recipe.model_dump(include=given, exclude_none=True)
        asked = RerunRequest(**options, release=release, priority="low", metadata=MARK, skip_review=True)
        return client.rerun(client.workup(original), asked, idempotency_key=key)


def _submit(row: Row, client: Client, release: str, key: str) -> Job | Workup:
    if row.problem or not row.request:
        raise WorkupError("invalid_request", str(row.problem))
    marks = {"metadata": MARK, **({"skip_review": True} if isinstance(row.request, WorkupRequest) else {})}
    return client.submit(on_release(row.request, release).model_copy(update=marks), idempotency_key=key)


def _is_original(workup: Workup, chain: str | None) -> bool:
    """A case counts once: by its last resume, and not by its replays or comparisons."""
    is_whole = workup.ended and all(job.text_state == "kept" for job in workup.jobs)
    is_repeat = workup.replay_of or workup.continued_by or workup.jobs[0].metadata == MARK
    return is_whole and not is_repeat and chain in (None, workup.chain)
