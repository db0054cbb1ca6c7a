"""A typed client for the REST API. See docs/reference/client.md.

A submission makes one job however often it is retried, and no output is handed over unless it matches its receipt.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast, overload
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from workup.audit import Consistency, Evidence, Head, JobEvidence
from workup.client.connection import Connection
from workup.errors import WorkupError
from workup.types import (
    DeliveryState,
    Erased,
    Example,
    Job,
    JobInput,
    Keys,
    Letter,
    Letters,
    ListMatches,
    Manifest,
    Message,
    NewKey,
    NoteFormat,
    Occasion,
    Page,
    People,
    Person,
    Pieces,
    Release,
    ReleaseLineage,
    Releases,
    ReviewCount,
    ReviewCounts,
    Role,
    Stages,
    Status,
    Transcript,
    Workup,
    WorkupStatus,
    limits,
)
from workup.types.canvas import Announcement, Note, Sending
from workup.types.drift import Drift
from workup.types.releases import RELEASE_NAME
from workup.types.requests import JobRequest, RerunRequest, ResumeRequest, WorkupRequest

if TYPE_CHECKING:
    from workup.stages import Definition

Item = TypeVar("Item", bound=Job | Workup)
Listed = TypeVar("Listed")
Model = TypeVar("Model", bound=BaseModel)

_DEFAULT_URL = "http://127.0.0.1:8000"
# Under the 60 s after which many proxies drop a silent request.
_POLL_SECONDS = 25
_LOADING_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Event:
    """`state`: a job's status changed. `text`: its next piece. `reset`: discard its text so far. `end`: the last.

    `reasoning` is the next piece of what the model thinks first, and a `reset` discards that too.
    """

    kind: Literal["state", "reasoning", "text", "reset", "end"]
    job_id: str = ""
    stage: str = ""
    text: str = ""
    # The job, for `state`. What was followed, for `end`.
    item: Job | Workup | None = None
    reasoning: str = ""
    # For `stream`, to go on after this event.
    id: str = field(default="", compare=False, repr=False)


class Identity(BaseModel):
    """Whose key a client has. An admin is a reviewer and an auditor too."""

    name: str = Field(validation_alias="caller")
    admin: bool
    reviewer: bool
    auditor: bool
    shown_name: str


class _Overview(BaseModel):
    workers: list[Manifest]


class Client:
    """Safe to share between threads. A call gives up `retry_seconds` after its first failure.

    With no key given or set, it uses the data folder's own key, and only for that folder's server.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retry_seconds: float = 60) -> None:
        key = api_key or os.environ.get("WORKUP_API_KEY") or os.environ.get("REMOTE_API_KEY") or ""
        self._connection = Connection(url or os.environ.get("WORKUP_URL") or _DEFAULT_URL, key.strip(), retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @overload
    def submit(self, request: JobRequest, *, idempotency_key: str | None = None) -> Job: ...
    @overload
    def submit(self, request: WorkupRequest, *, idempotency_key: str | None = None) -> Workup: ...
    def submit(self, request: JobRequest | WorkupRequest, *, idempotency_key: str | None = None) -> Job | Workup:
        """Returns once the server has stored it. A key of your own makes it safe to repeat from another process."""
        body = request.model_dump(exclude_unset=True)
        if isinstance(request, WorkupRequest):
            return self._create(Workup, "/v1/workups", body, idempotency_key)
        return self._create(Job, "/v1/jobs", body, idempotency_key)

    def resume(
        self, workup: Workup, request: ResumeRequest | None = None, *, idempotency_key: str | None = None
    ) -> Workup:
        """Goes on from the stage that failed, or the next one. The work-up keeps its id."""
        body = request.model_dump(exclude_unset=True) if request else {}
        return self._create(Workup, f"{_path(workup)}/resume", body, idempotency_key)

    def answer(self, workup: Workup, text: str, *, done: bool = False) -> Workup:
        """Answers the question that this object waits with. With `done`, that is the last answer."""
        if not (workup.waiting_for and workup.waiting_for.turn):
            raise WorkupError("no_question", f"This work-up is {workup.status}, and waits for no answer.")
        body = {"turn": workup.waiting_for.turn, "text": text, "done": done}
        return self._create(Workup, f"{_path(workup)}/turns", body)

    def end_interview(self, workup: Workup) -> Workup:
        """The later stages then run on the answers so far."""
        turn = max((job.turn for job in workup.jobs if job.turn), default=None)
        return self._create(Workup, f"{_path(workup)}/turns", {"turn": turn, "done": True})

    def interview(self, workup: Workup, ask: Callable[[str], str | None]) -> Workup:
        """Calls `ask` with each of the model's questions, and sends its answer. No answer ends the interview.

        Returns the work-up when it has ended, or waits for something else.
        """
        while (workup := self.wait(workup)).waiting_for and (question := workup.waiting_for.question):
            text = ask(question)
            workup = self.answer(workup, text) if text and text.strip() else self.end_interview(workup)
        return workup

    def transcript(self, workup: Workup) -> list[Message]:
        """The case, and each answered question with its answer."""
        return self._call(Transcript, "GET", f"{_path(workup)}/transcript").messages

    def rerun(
        self, workup: Workup, request: RerunRequest | None = None, *, idempotency_key: str | None = None
    ) -> Workup:
        """A new work-up of the same case, from the start. It is erased with this one."""
        body = request.model_dump(exclude_unset=True) if request else {}
        return self._create(Workup, f"{_path(workup)}/rerun", body, idempotency_key)

    @overload
    def replay(self, original: Job | JobEvidence, *, release: str | None = None) -> Job: ...
    @overload
    def replay(self, original: Workup, *, release: str | None = None) -> Workup: ...
    def replay(self, original: Job | Workup | JobEvidence, *, release: str | None = None) -> Job | Workup:
        """Runs it again, on its own release unless you name one. Each job's `replay` then says what differs."""
        if isinstance(original, JobEvidence):
            return self._create(Job, "/v1/replays", original.model_dump(), release=release)
        return self._create(type(original), f"{_path(original)}/replay", {"release": release} if release else {})

    def job(self, job_id: str) -> Job:
        return self._call(Job, "GET", f"/v1/jobs/{_segment(job_id)}")

    def workup(self, workup_id: str) -> Workup:
        return self._call(Workup, "GET", f"/v1/workups/{_segment(workup_id)}")

    @overload
    def request(self, item: Job) -> JobRequest: ...
    @overload
    def request(self, item: Workup) -> WorkupRequest: ...
    def request(self, item: Job | Workup) -> JobRequest | WorkupRequest:
        """What was sent for it, from its submission until its text expires or is erased."""
        if isinstance(item, Workup):
            return self._call(WorkupRequest, "GET", f"{_path(item)}/request")
        return self._call(JobRequest, "GET", f"{_path(item)}/request")

    def input(self, job: Job) -> dict[str, Any] | None:
        """What the model was given, once the job has ended. None if no worker took it up."""
        return self._call(JobInput, "GET", f"{_path(job)}/input").request

    def letters(self, job: Job) -> list[Letter]:
        """The text of the attached PDF, DOCX and text files as the model got it, once the job has ended."""
        return self._call(Letters, "GET", f"{_path(job)}/letters").letters

    def jobs(
        self,
        status: Status | None = None,
        stage: str | None = None,
        group: str | None = None,
        release: str | None = None,
        *,
        id_prefix: str | None = None,
    ) -> Iterator[Job]:
        """Newest first, fetched a page at a time."""
        return self._pages(
            Page[Job], "/v1/jobs", status=status, stage=stage, group=group, release=release, id=id_prefix
        )

    def workups(
        self,
        status: WorkupStatus | None = None,
        group: str | None = None,
        release: str | None = None,
        review: Literal["needed", "signed"] | None = None,
        *,
        signed_by: str | None = None,
        delivery: DeliveryState | None = None,
        owner: str | None = None,
        id_prefix: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[Workup]:
        """Newest first, fetched a page at a time. With `review="needed"` they come oldest first."""
        filters = {"status": status, "group": group, "release": release, "review": review, "signed_by": signed_by}
        times = {name: at.astimezone().isoformat() for name, at in {"since": since, "until": until}.items() if at}
        return self._pages(
            Page[Workup], "/v1/workups", owner=owner, id=id_prefix, delivery=delivery, **filters, **times
        )

    def wait(self, item: Item, timeout: float | None = None) -> Item:
        """As it ended, failed or not, or when it needs a person.

        After `timeout` seconds this raises `TimeoutError`, and the work goes on.
        """
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not item.ended:
            seconds = max(0.0, min(_POLL_SECONDS, end - time.monotonic()))
            item = self._call(type(item), "GET", _path(item), wait=round(seconds, 3))
            if not item.ended and time.monotonic() >= end:
                raise TimeoutError(f"{item.id} is still {item.status} after {timeout} s.")
        return item

    def stream(self, item: Job | Workup, after: str | None = None) -> Iterator[Event]:
        """Every event up to `end`, which also comes when a work-up needs a person.

        A broken connection is resumed, with nothing repeated or dropped. `after` is the id of an event, such as the
        `end` before an answer. Without it, the stream begins with the first job.
        """
        for sent in self._connection.events(f"{_path(item)}/events", after):
            # A kind of event that a later release adds is passed over.
            if sent.event == "state":
                job = self._read(Job, sent.data)
                yield Event("state", job.id, job.stage, item=job, id=sent.id)
            elif sent.event in ("text", "reset"):
                piece, kind = sent.json(), cast(Literal["text", "reset"], sent.event)
                yield Event(kind, piece["job_id"], piece["stage"], piece.get("text", ""), id=sent.id)
            elif sent.event == "reasoning":
                piece = sent.json()
                yield Event("reasoning", piece["job_id"], piece["stage"], reasoning=piece["text"], id=sent.id)
            elif sent.event == "end":
                yield Event("end", item=self._read(type(item), sent.data), id=sent.id)
                return

    def amend(
        self,
        workup: Workup,
        stage: str,
        output: Any,
        reason: str = "",
        *,
        release: str | None = None,
        index: int | None = None,
        turn: int | None = None,
    ) -> Workup:
        """Puts this output, text or a JSON value, in the stage's place, if the work-up is as this object has it.

        `index` names an item of a stage with `for_each`. `turn` names a question, which only the dataset then takes.
        """
        body = {"stage": stage, "text" if isinstance(output, str) else "json": output, "reason": reason}
        return self._create(
            Workup,
            f"{_path(workup)}/amend",
            body | {"release": release, "seen": _seen(workup), "index": index, "turn": turn},
        )

    def sign(self, workup: Workup, *, release: str | None = None) -> Workup:
        """Signs the outputs that this object holds. Any stages that waited for that then run."""
        return self._call(Workup, "POST", f"{_path(workup)}/sign", body={"seen": _seen(workup), "release": release})

    def reject(self, workup: Workup, reason: str) -> Workup:
        """Stops it for good, before or after a signature. Its submitter sees the reason."""
        return self._call(Workup, "POST", f"{_path(workup)}/reject", body={"reason": reason})

    def note(self, workup: Workup, format: NoteFormat = "markdown") -> str:
        """Its current outputs as a note. With `fhir`, that is the JSON of an R4 transaction Bundle."""
        return self._connection.call("GET", f"{_path(workup)}/note", format=format).decode()

    def deliver(self, workup: Workup) -> Workup:
        """Sends its latest signed note, or its rejection, to the FHIR server again. See its `delivery`."""
        return self._call(Workup, "POST", f"{_path(workup)}/deliver")

    def dataset(self, stage: str | None = None, *, include_unsigned: bool = False) -> Iterator[Example]:
        """Each signed stage that has its text and was neither replaced nor rejected, oldest first."""
        return self._pages(Page[Example], "/v1/dataset", stage=stage, include_unsigned=include_unsigned or None)

    def review_counts(self) -> list[ReviewCount]:
        return self._call(ReviewCounts, "GET", "/v1/reviews").items

    def drift(self, weeks: int = 12) -> Drift:
        """Correction and rejection rates by week, release, stage and field."""
        return self._call(Drift, "GET", "/v1/reviews/drift", weeks=weeks)

    def search_list(self, name: str, words: str, *, release: str | None = None) -> ListMatches:
        return self._call(
            ListMatches, "POST", "/v1/lists/search", body={"name": name, "words": words, "release": release}
        )

    def cancel(self, item: Item) -> Item:
        """A work-up that waits for a person is withdrawn until it is resumed. What has ended stays as it is."""
        return self._call(type(item), "POST", f"{_path(item)}/cancel")

    def erase(self, item: Item) -> Item:
        """Erases its text, and that of the jobs made from it."""
        return self._call(type(item), "DELETE", _path(item))

    def erase_group(self, group: str) -> list[str]:
        """The ids of the jobs whose text is gone."""
        return self.erase_group_with_report(group).jobs

    def erase_group_with_report(self, group: str) -> Erased:
        """Those `jobs`, with a `notice` if only one owner's were covered, and what `remains` on outside servers."""
        return self._call(Erased, "DELETE", f"/v1/groups/{_segment(group)}")

    def evidence(self, item: Job | Workup) -> Evidence:
        return self._call(Evidence, "GET", f"{_path(item)}/evidence")

    def group_evidence(self, group: str) -> Evidence:
        return self._call(Evidence, "GET", f"/v1/groups/{_segment(group)}/evidence")

    def access(self, job: Job | None = None) -> Iterator[dict[str, Any]]:
        """The access record's entries, or those about one job, oldest first. It needs an auditor or an admin."""
        return self._pages(Page[dict[str, Any]], "/v1/access", job=job and job.id)

    def readers(self, workup: Workup | str | None = None, *, group: str | None = None) -> Iterator[Occasion]:
        """Who viewed or downloaded the text of a work-up or a group, oldest first. An auditor gives a work-up's id."""
        if (workup is None) == (group is None):
            raise WorkupError("invalid_request", "Give either a work-up or a group.")
        workup_id = workup.id if isinstance(workup, Workup) else workup
        return self._pages(Page[Occasion], "/v1/access", workup=workup_id, group=group)

    def keys(self) -> Keys:
        return self._call(Keys, "GET", "/v1/keys")

    def add_key(self, name: str, role: Role = "user", *, additional: bool = False) -> NewKey:
        """Its `key` cannot be read again. With `additional`, the name may already have a key."""
        return self._call(NewKey, "POST", "/v1/keys", body={"name": name, "role": role, "additional": additional})

    def revoke_key(self, name: str, key_id: str | None = None) -> Keys:
        """Revokes every key of this name, or the one with this id. Returns all of the name's keys as they now are."""
        return self._call(Keys, "POST", f"/v1/keys/{_segment(name, 'the name of a key')}/revoke", id=key_id)

    def people(self) -> list[Person]:
        """Those who have used single sign-on."""
        return self._call(People, "GET", "/v1/people").items

    def sign_out(self, identity: str) -> Person:
        """Ends all of a person's sessions."""
        return self._call(Person, "POST", f"/v1/people/{_segment(identity, 'an identity')}/sign-out")

    def ledger_head(self, *, access: bool = False) -> Head:
        """With `access`, the access record's."""
        return self._call(Head, "GET", f"/v1/{'access' if access else 'ledger'}/head")

    def ledger_consistency(self, earlier: Head) -> Consistency:
        """The ledger's head, with the proof that it extends an earlier one. `verify_consistency` checks that."""
        return self._call(Consistency, "GET", f"/v1/ledger/consistency?count={earlier.count}")

    def ledger(self, *, access: bool = False) -> Iterator[str]:
        """The lines of an export, the signed head last. Raises if the connection breaks before that."""
        line = ""
        for line in self._connection.lines(f"/v1/{'access' if access else 'ledger'}/export"):
            yield line
        try:
            Head.model_validate_json(line)
        except ValidationError:
            raise WorkupError("unreachable", "The ledger's export broke off before its head. Try again.") from None

    def stages(self, release: str | None = None) -> Stages:
        """The default release's, unless you name one."""
        return self._call(Stages, "GET", "/v1/stages", release=release)

    def releases(self) -> Releases:
        return self._call(Releases, "GET", "/v1/releases")

    def release(self, name: str) -> Release:
        return self._call(Release, "GET", _release_path(name))

    def release_lineage(self, name: str) -> dict[str, list[str]]:
        """By stage, the ids of the jobs that its adapter was trained on."""
        return self._call(ReleaseLineage, "GET", f"{_release_path(name)}/lineage").jobs

    def release_definition(self, name: str) -> "Definition":
        """Its stages, and the hashes of the pieces of its adapters' files."""
        from workup.stages import Definition

        return self._call(Definition, "GET", f"{_release_path(name)}/definition")

    def piece(self, sha256: str) -> bytes:
        return self._connection.call("GET", f"/v1/pieces/{_segment(sha256)}")

    def add_release(
        self, stage_file: str | os.PathLike[str], name: str, *, timeout: float = 600, encoding: str | None = None
    ) -> Release:
        """Sends the file with its adapters, and returns once the workers have loaded it. The default stays.

        If they refuse it, this raises `release_refused`. After `timeout` seconds it raises `TimeoutError`.
        """
        from workup.stages.bundle import read_bundle

        _release_path(name)
        bundle = read_bundle(Path(stage_file), encoding)
        asked = {"sha256": sorted(bundle.definition.pieces)}
        for piece in self._call(Pieces, "POST", "/v1/pieces/missing", body=asked).sha256:
            self._call(Pieces, "PUT", f"/v1/pieces/{piece}", body=bundle.piece(piece))
        body = {"name": name, "definition": bundle.definition.model_dump(by_alias=True, exclude_defaults=True)}
        release, end = self._call(Release, "POST", "/v1/releases", body=body), time.monotonic() + timeout
        while release.state == "loading":
            if time.monotonic() >= end:
                raise TimeoutError(f"The release {name} is still loading after {timeout} s.")
            time.sleep(_LOADING_POLL_SECONDS)
            release = self.release(name)
        if release.state != "ready":
            raise WorkupError(
                "release_refused", f"The release {name} was {release.state}. {release.error or ''}".strip()
            )
        return release

    def use_release(self, name: str) -> Release:
        """Makes it the default. To roll back, use the earlier one."""
        return self._call(Release, "POST", f"{_release_path(name)}/use")

    def retire_release(self, name: str) -> Release:
        """What it has accepted still runs. Then its files are deleted, and its jobs can no longer be replayed on it."""
        return self._call(Release, "POST", f"{_release_path(name)}/retire")

    def identity(self) -> Identity:
        return self._call(Identity, "GET", "/v1/overview")

    def workers(self) -> list[Manifest]:
        """Those that are alive, ready or not."""
        return self._call(_Overview, "GET", "/v1/overview").workers

    def add_canvas_stage(self, request: JobRequest) -> Job:
        """For `canvas.stage`."""
        return self._create(Job, "/v1/canvas/stages", request.model_dump(exclude_unset=True))

    def send_canvas_stage(self, job_id: str, sending: Sending) -> Job:
        """For a canvas that is about to send the stage's message."""
        return self._call(Job, "POST", f"/v1/canvas/stages/{_segment(job_id)}/send", body=sending.model_dump())

    def announce_canvas_stages(self, job_ids: list[str]) -> None:
        """For a canvas that is about to send a task of its own, which these stages follow."""
        self._call(Announcement, "POST", "/v1/canvas/announcements", body={"stages": job_ids})

    def add_canvas_note(self, text: str, sources: list[str]) -> str:
        """For `canvas.put`. Returns the note's id."""
        return self._create(Note, "/v1/canvas/notes", {"text": text, "sources": sources}).id

    def _create(self, model: type[Model], path: str, body: Any, key: str | None = None, **query: Any) -> Model:
        if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
            raise WorkupError("invalid_request", "An idempotency key must be printable ASCII, with no outer spaces.")
        return self._call(model, "POST", path, body=body, key=key or str(uuid.uuid4()), **query)

    def _pages(self, model: type[Page[Listed]], path: str, **filters: Any) -> Iterator[Listed]:
        cursor = None
        while True:
            page = self._call(model, "GET", path, cursor=cursor, limit=limits.PAGE, **filters)
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def _call(self, model: type[Model], method: str, path: str, **options: Any) -> Model:
        return self._read(model, self._connection.call(method, path, **options))

    def _read(self, model: type[Model], content: bytes | str) -> Model:
        try:
            found = model.model_validate_json(content)
        except ValidationError:
            raise self._connection.foreign("in an unknown form") from None
        _check_outputs(found)
        return found


def _check_outputs(found: BaseModel) -> None:
    for part in found.items if isinstance(found, Page) else found.jobs if isinstance(found, Workup) else ():
        _check_outputs(part)
    if isinstance(found, Job) and found.result:
        if not (found.receipt and found.receipt.covers(found.result)):
            raise WorkupError("hash_mismatch", f"The output of job {found.id} does not match its receipt.")
        if found.result.parsed is not None:
            # The hash covers the text alone, so the parsed form is taken from it.
            found.result.parsed = json.loads(found.result.text)


def _seen(workup: Workup) -> list[str]:
    return [job.receipt.output_sha256 for job in workup.jobs if job.receipt and job.receipt.output_sha256]


def _path(item: Job | Workup) -> str:
    return f"/v1/{'workups' if isinstance(item, Workup) else 'jobs'}/{_segment(item.id)}"


def _release_path(name: str) -> str:
    if not re.fullmatch(RELEASE_NAME, name):
        rule = "up to 64 letters, digits, dots, _ and -, with a letter or digit first"
        raise WorkupError("invalid_request", f"A release's name has {rule}.")
    return f"/v1/releases/{name}"


def _segment(name: str, what: str = "the id of a job, a work-up or a group") -> str:
    """An id cannot step out of its place in a path, as `..` or an empty one would."""
    if not name.strip(".") or "/" in name:
        raise WorkupError("not_found", f"That is not {what}.")
    return quote(name, safe="", errors="replace")
