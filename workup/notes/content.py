"""Reads everything that one version of a note shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from workup.accounts import display_name
from workup.db import Transaction, texts, to_datetime
from workup.errors import WorkupError
from workup.jobs import JobRecord, parts
from workup.jobs import records as job_records
from workup.releases import catalog
from workup.schemas.marks import LIST_KEYWORD, Marks, has_marks
from workup.stages import Stage, StageConfig
from workup.stages.lists import CodeList, Coding
from workup.types import Patient, Rejection, ReleasePin, Result, Signature
from workup.workflows import WorkupRecord, history, outputs
from workup.workflows.records import NoteVersion

# A release may hold long code lists, so only a few are cached.
_MAX_CACHED_RELEASES = 4


@dataclass(frozen=True)
class _Release:
    stage_config: StageConfig = field(default_factory=lambda: StageConfig(chain=[], stages={}))

    @cached_property
    def codings(self) -> dict[tuple[str, str], tuple[str | None, Coding]]:
        """Maps a list's name and an entry's text to that entry's code system and coding."""
        lists = {name: each for name, each in self.stage_config.lists.items() if isinstance(each, CodeList)}
        return {
            (name, entry.text(each.description_first)): (each.system, entry)
            for name, each in lists.items()
            for entry in each.entries
        }


# A cache by release hash.
_releases: dict[str, _Release] = {}


class Code(NamedTuple):
    """An entry of a code list, and the names of the fields that lead to it in its output."""

    system: str | None
    entry: Coding
    fields: list[str]


@dataclass(frozen=True, repr=False)
class Output:
    job: JobRecord
    result: Result
    # The stage's definition in the release that ran the job.
    stage: Stage
    is_signed: bool
    # In an interview, the patient's answer. In a fan-out, the item as JSON.
    answer: str | None
    item: str | None
    # Why a reviewer amended it.
    reason: str | None
    codes: list[Code]


@dataclass(frozen=True, repr=False)
class Note:
    workup: WorkupRecord
    version: NoteVersion
    # The release whose template renders the note.
    release: ReleasePin | None
    stage_config: StageConfig
    patient: Patient | None
    outputs: list[Output]
    signatures: list[Signature]
    rejection: Rejection | None
    # The display name of each person who signed, amended or rejected the note.
    names: dict[str, str]

    @property
    def approval(self) -> Signature | None:
        """The signature that made the note final."""
        whole = (each for each in self.signatures if len(each.seen) == len(self.outputs))
        return next(whole, None) if self.version.is_final else None

    @property
    def date(self) -> datetime:
        last_output = to_datetime(max(each.job.finished or 0 for each in self.outputs))
        return self.approval.at if self.approval else last_output

    def title_of(self, stage: str) -> str:
        return (self.stage_config.stages.get(stage) or Stage()).title or stage


def read(tx: Transaction, workup: WorkupRecord, version: NoteVersion) -> Note:
    if workup.text_state != "kept":
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    if not (jobs := job_records.get_many(tx, version.jobs)):
        raise WorkupError("no_output", f"The work-up has no output to make a note of. Its status is {workup.status}.")
    signatures = [each for each in jobs[0].signatures if each.ledger_seq in version.signatures]
    signed = {job_id for each in signatures for job_id in each.seen}
    stored = texts.get(tx, version.jobs, ["item", "reason"])
    answers, found = outputs.answers(tx, jobs), []
    for job, result in zip(jobs, outputs.results(tx, jobs), strict=True):
        own = _release(tx, job.pin)
        stage, answer = (
            own.stage_config.stages.get(job.stage) or Stage(),
            answers[job.id].text if job.id in answers else None,
        )
        item, reason = (parts.unhashed_part(job.id, stored[job.id], name) for name in ("item", "reason"))
        codes = list(_codes(own, stage, result))
        found.append(Output(job, result, stage, job.id in signed, answer, item, reason, codes))
    rejection = _rejection(tx, workup)
    people = [*(each.by for each in signatures), *(job.amended_by for job in jobs), rejection.by if rejection else None]
    names = {person: display_name(tx, person) for person in people if person}
    pin, patient = workup.note_release(jobs), outputs.patient(tx, workup)
    return Note(workup, version, pin, _release(tx, pin).stage_config, patient, found, signatures, rejection, names)


def _release(tx: Transaction, pin: ReleasePin | None) -> _Release:
    """Returns a release's definition, which is kept after retirement. Imported work may have none."""
    if not (pin and tx.value("SELECT 1 FROM wu_definitions WHERE sha256 = :sha256", sha256=pin.sha256)):
        return _Release()
    if not (found := _releases.get(pin.sha256)):
        if len(_releases) >= _MAX_CACHED_RELEASES:
            _releases.clear()
        found = _releases[pin.sha256] = _Release(catalog.definition(tx, pin).stage_config())
    return found


def _rejection(tx: Transaction, workup: WorkupRecord) -> Rejection | None:
    if workup.status != "rejected":
        return None
    event = next(each for each in history.read(tx, [workup.id])[workup.id] if each.kind == "rejection")
    reason = parts.unhashed_part(workup.id, texts.get(tx, [workup.id], ["rejection"])[workup.id], "rejection")
    return Rejection(by=event.by or "", at=event.at, reason=reason)


def _codes(release: _Release, stage: Stage, result: Result) -> Iterator[Code]:
    if not (stage.json_schema and has_marks(stage.json_schema)):
        return
    marks = Marks(stage.json_schema)
    for path, text in _strings(result.json, ()):
        mark, _ = marks.at(path)
        if mark and mark.keyword == LIST_KEYWORD and (found := release.codings.get((mark.value, text))):
            yield Code(*found, fields=[step for step in path if isinstance(step, str)])


def _strings(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*path, step))
