"""A typed client for the REST API.

A submission creates only one job, however often it is retried. Every output is checked against its receipt before it is
returned.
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
    AccessSummary,
    DeliveryState,
    ErasureReport,
    Job,
    JobInput,
    JobStatus,
    Keys,
    Letter,
    Letters,
    ListMatches,
    Message,
    NewKey,
    NoteFormat,
    Page,
    People,
    Person,
    PieceHashes,
    Release,
    ReleaseLineage,
    Releases,
    ReviewCount,
    ReviewCounts,
    Role,
    Stages,
    TrainingExample,
    Transcript,
    WorkerManifest,
    Workup,
    WorkupStatus,
    limits,
)
from workup.types.canvas import CanvasAnnouncement, CanvasNote, CanvasStageMessage
from workup.types.drift import Drift
from workup.types.releases import RELEASE_NAME
from workup.types.requests import JobRequest, RerunRequest, ResumeRequest, WorkupRequest

if TYPE_CHECKING:
    from workup.stages import ReleaseDefinition

Item = TypeVar("Item", bound=Job | Workup)
PageItem = TypeVar("PageItem")
Model = TypeVar("Model", bound=BaseModel)

_DEFAULT_URL = "http://127.0.0.1:8000"
# Under the 60 s after which many proxies drop a silent request.
_POLL_SECONDS = 25
_LOADING_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Event:
    """One event of a stream.

    `state` means that a job's status changed. `text` and `reasoning` carry the next piece of a job's output or
    reasoning. `reset` means that the job's text and reasoning so far must be discarded. `end` is the last event.
    """

    kind: Literal["state", "reasoning", "text", "reset", "end"]
    job_id: str = ""
    stage: str = ""
    text: str = ""
    # For `state`, the job. For `end`, the job or work-up that was streamed.
    item: Job | Workup | None = None
    reasoning: str = ""
    # Pass it to `Client.stream` as `after` to continue from this event.
    id: str = field(default="", compare=False, repr=False)


class Identity(BaseModel):
    """Who the client's key belongs to, and its roles. An admin is also a reviewer and an auditor."""

    name: str = Field(validation_alias="caller")
    admin: bool
    reviewer: bool
    auditor: bool
    shown_name: str


class _Overview(BaseModel):
    workers: list[WorkerManifest]


class Client:
    """A client that threads can share. A call is retried for `retry_seconds` after its first failure.

    If no key is given or set in the environment, it uses the data folder's local key, but only for that folder's
    server.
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
        """Returns once the server has stored the request.

        Give an idempotency key to retry safely from another process.
        """
        body = request.model_dump(exclude_unset=True)
        if isinstance(request, WorkupRequest):
            return self._create(Workup, "/v1/workups", body, idempotency_key)
        return self._create(Job, "/v1/jobs", body, idempotency_key)

    def resume(
        self, workup: Workup, request: ResumeRequest | None = None, *, idempotency_key: str | None = None
    ) -> Workup:
        """Continues from the stage that failed, or from the next stage. The work-up keeps its id."""
        body = request.model_dump(exclude_unset=True) if request else {}
        return self._create(Workup, f"{_path(workup)}/resume", body, idempotency_key)

    def answer(self, workup: Workup, text: str, *, done: bool = False) -> Workup:
        """Answers the question in `workup.waiting_for`. With `done`, the interview ends after this answer."""
        if not (workup.waiting_for and workup.waiting_for.turn):
            raise WorkupError("no_question", f"This work-up is {workup.status}, and waits for no answer.")
        body = {"turn": workup.waiting_for.turn, "text": text, "done": done}
        return self._create(Workup, f"{_path(workup)}/turns", body)

    def end_interview(self, workup: Workup) -> Workup:
        """Ends the interview. The later stages then run on the answers so far."""
        turn = max((job.turn for job in workup.jobs if job.turn), default=None)
        return self._create(Workup, f"{_path(workup)}/turns", {"turn": turn, "done": True})

    def interview(self, workup: Workup, ask: Callable[[str], str | None]) -> Workup:
        """Calls `ask` with each of the model's questions, and sends the answer. An empty answer ends the interview.

        Returns the work-up when it has ended, or waits for something other than an answer.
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
        """Runs the same case from the start as a new work-up. Erasing the original also erases the new one."""
        body = request.model_dump(exclude_unset=True) if request else {}
        return self._create(Workup, f"{_path(workup)}/rerun", body, idempotency_key)

    @overload
    def replay(self, original: Job | JobEvidence, *, release: str | None = None) -> Job: ...
    @overload
    def replay(self, original: Workup, *, release: str | None = None) -> Workup: ...
    def replay(self, original: Job | Workup | JobEvidence, *, release: str | None = None) -> Job | Workup:
        """Runs it again, on its original release unless you name one. Each new job's `replay` says what differs."""
        if isinstance(original, JobEvidence):
            return self._create(Job, "/v1/replays", original.model_dump(), release=release)
        return self._create(type(original), f"{_path(original)}/replay", {"release": release} if release else {})

    def job(self, job_id: str) -> Job:
        return self._call(Job, "GET", f"/v1/jobs/{_path_segment(job_id)}")

    def workup(self, workup_id: str) -> Workup:
        return self._call(Workup, "GET", f"/v1/workups/{_path_segment(workup_id)}")

    @overload
    def request(self, item: Job) -> JobRequest: ...
    @overload
    def request(self, item: Workup) -> WorkupRequest: ...
    def request(self, item: Job | Workup) -> JobRequest | WorkupRequest:
        """The request that was submitted. It is available until the text expires or is erased."""
        if isinstance(item, Workup):
            return self._call(WorkupRequest, "GET", f"{_path(item)}/request")
        return self._call(JobRequest, "GET", f"{_path(item)}/request")

    def input(self, job: Job) -> dict[str, Any] | None:
        """What the model was given, once the job has ended. None if no worker started it."""
        return self._call(JobInput, "GET", f"{_path(job)}/input").request

    def letters(self, job: Job) -> list[Letter]:
        """The text of the attached PDF, DOCX and text files as the model got it, once the job has ended."""
        return self._call(Letters, "GET", f"{_path(job)}/letters").letters

    def jobs(
        self,
        status: JobStatus | None = None,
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
        """Returns the item once it has ended, even if it failed, or once it needs a person.

        After `timeout` seconds this raises `TimeoutError`, and the work continues on the server.
        """
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not item.ended:
            seconds = max(0.0, min(_POLL_SECONDS, end - time.monotonic()))
            item = self._call(type(item), "GET", _path(item), wait=round(seconds, 3))
            if not item.ended and time.monotonic() >= end:
                raise TimeoutError(f"{item.id} is still {item.status} after {timeout} s.")
        return item

    def stream(self, item: Job | Workup, after: str | None = None) -> Iterator[Event]:
        """Yields every event up to `end`, which is also sent when a work-up needs a person.

        A broken connection is resumed with no event repeated or lost. To continue an earlier stream, pass the id of its
        last event as `after`. Otherwise the stream begins with the first job.
        """
        for sent in self._connection.events(f"{_path(item)}/events", after):
            # Unknown kinds of event are ignored, since a later version may add some.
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
        """Replaces a stage's output with `output`, which is text or a JSON value. It fails if `workup` is out of date.

        `index` selects an item of a stage with `for_each`. `turn` selects an interview question, whose correction goes
        only into the training dataset.
        """
        body = {"stage": stage, "text" if isinstance(output, str) else "json": output, "reason": reason}
        return self._create(
            Workup,
            f"{_path(workup)}/amend",
            body | {"release": release, "seen": _output_hashes(workup), "index": index, "turn": turn},
        )

    def sign(self, workup: Workup, *, release: str | None = None) -> Workup:
        """Signs the outputs in `workup`. Any stages that were waiting for the signature then run."""
        return self._call(
            Workup, "POST", f"{_path(workup)}/sign", body={"seen": _output_hashes(workup), "release": release}
        )

    def reject(self, workup: Workup, reason: str) -> Workup:
        """Stops the work-up permanently, before or after it is signed. Its submitter sees the reason."""
        return self._call(Workup, "POST", f"{_path(workup)}/reject", body={"reason": reason})

    def note(self, workup: Workup, format: NoteFormat = "markdown") -> str:
        """Renders the current outputs as a note. With `fhir`, the note is the JSON of an R4 transaction Bundle."""
        return self._connection.call("GET", f"{_path(workup)}/note", format=format).decode()

    def deliver(self, workup: Workup) -> Workup:
        """Sends the latest signed note, or the rejection, to the FHIR server again. `delivery` shows the outcome."""
        return self._call(Workup, "POST", f"{_path(workup)}/deliver")

    def dataset(self, stage: str | None = None, *, include_unsigned: bool = False) -> Iterator[TrainingExample]:
        """A training example for each signed output that was not replaced, rejected or deleted, oldest first."""
        return self._pages(Page[TrainingExample], "/v1/dataset", stage=stage, include_unsigned=include_unsigned or None)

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
        """Has no effect on an item that has ended.

        A work-up that waits for a person stops waiting until it is resumed.
        """
        return self._call(type(item), "POST", f"{_path(item)}/cancel")

    def erase(self, item: Item) -> Item:
        """Erases the item's text, and the text of the jobs that were made from it."""
        return self._call(type(item), "DELETE", _path(item))

    def erase_group(self, group: str) -> list[str]:
        """Erases the text of a group's jobs, and returns their ids."""
        return self.erase_group_with_report(group).jobs

    def erase_group_with_report(self, group: str) -> ErasureReport:
        """Like `erase_group`, but also reports whether only one owner's jobs were erased, and which copies remain."""
        return self._call(ErasureReport, "DELETE", f"/v1/groups/{_path_segment(group)}")

    def evidence(self, item: Job | Workup) -> Evidence:
        return self._call(Evidence, "GET", f"{_path(item)}/evidence")

    def group_evidence(self, group: str) -> Evidence:
        return self._call(Evidence, "GET", f"/v1/groups/{_path_segment(group)}/evidence")

    def access(self, job: Job | None = None) -> Iterator[dict[str, Any]]:
        """The access log's entries, or those about one job, oldest first. It needs an auditor's or an admin's key."""
        return self._pages(Page[dict[str, Any]], "/v1/access", job=job and job.id)

    def readers(self, workup: Workup | str | None = None, *, group: str | None = None) -> Iterator[AccessSummary]:
        """Who viewed or downloaded the text of a work-up or a group, oldest first. `workup` may be just an id."""
        if (workup is None) == (group is None):
            raise WorkupError("invalid_request", "Give either a work-up or a group.")
        workup_id = workup.id if isinstance(workup, Workup) else workup
        return self._pages(Page[AccessSummary], "/v1/access", workup=workup_id, group=group)

    def keys(self) -> Keys:
        return self._call(Keys, "GET", "/v1/keys")

    def add_key(self, name: str, role: Role = "user", *, additional: bool = False) -> NewKey:
        """The returned `key` cannot be read again later. `additional` allows a name that already has a key."""
        return self._call(NewKey, "POST", "/v1/keys", body={"name": name, "role": role, "additional": additional})

    def revoke_key(self, name: str, key_id: str | None = None) -> Keys:
        """Revokes every key with this name, or only the one with `key_id`. Returns all the keys with the name."""
        return self._call(Keys, "POST", f"/v1/keys/{_path_segment(name, 'the name of a key')}/revoke", id=key_id)

    def people(self) -> list[Person]:
        """Everyone who has used single sign-on."""
        return self._call(People, "GET", "/v1/people").items

    def sign_out(self, identity: str) -> Person:
        """Ends all of a person's sessions."""
        return self._call(Person, "POST", f"/v1/people/{_path_segment(identity, 'an identity')}/sign-out")

    def ledger_head(self, *, access: bool = False) -> Head:
        """The ledger's signed head. With `access`, the access log's."""
        return self._call(Head, "GET", f"/v1/{'access' if access else 'ledger'}/head")

    def ledger_consistency(self, earlier: Head) -> Consistency:
        """The ledger's head, with a proof that it extends `earlier`. `verify_consistency` checks the proof."""
        return self._call(Consistency, "GET", f"/v1/ledger/consistency?count={earlier.count}")

    def ledger(self, *, access: bool = False) -> Iterator[str]:
        """The lines of an export, ending with the signed head. Raises `WorkupError` if the export is incomplete."""
        line = ""
        for line in self._connection.lines(f"/v1/{'access' if access else 'ledger'}/export"):
            yield line
        try:
            Head.model_validate_json(line)
        except ValidationError:
            raise WorkupError("unreachable", "The ledger's export ended before its signed head. Try again.") from None

    def stages(self, release: str | None = None) -> Stages:
        """The stages of the default release, or of the named one."""
        return self._call(Stages, "GET", "/v1/stages", release=release)

    def releases(self) -> Releases:
        return self._call(Releases, "GET", "/v1/releases")

    def release(self, name: str) -> Release:
        return self._call(Release, "GET", _release_path(name))

    def release_lineage(self, name: str) -> dict[str, list[str]]:
        """By stage, the ids of the jobs that its adapter was trained on."""
        return self._call(ReleaseLineage, "GET", f"{_release_path(name)}/lineage").jobs

    def release_definition(self, name: str) -> "ReleaseDefinition":
        """The release's stages, and the hashes of the pieces of its adapter files."""
        from workup.stages import ReleaseDefinition

        return self._call(ReleaseDefinition, "GET", f"{_release_path(name)}/definition")

    def piece(self, sha256: str) -> bytes:
        """Downloads one chunk of an adapter's file by its hash."""
        return self._connection.call("GET", f"/v1/pieces/{_path_segment(sha256)}")

    def add_release(
        self, stage_file: str | os.PathLike[str], name: str, *, timeout: float = 600, encoding: str | None = None
    ) -> Release:
        """Uploads a stage file with its adapters, and returns once the workers have loaded it.

        The default release does not change. If the workers refuse the release, this raises `WorkupError` with the code
        `release_refused`. After `timeout` seconds it raises `TimeoutError`.
        """
        from workup.stages.bundle import read_bundle

        _release_path(name)
        bundle = read_bundle(Path(stage_file), encoding)
        asked = {"sha256": sorted(bundle.definition.pieces)}
        for piece in self._call(PieceHashes, "POST", "/v1/pieces/missing", body=asked).sha256:
            self._call(PieceHashes, "PUT", f"/v1/pieces/{piece}", body=bundle.piece(piece))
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
        """Makes the release the default. To roll back, call it with the earlier release."""
        return self._call(Release, "POST", f"{_release_path(name)}/use")

    def retire_release(self, name: str) -> Release:
        """Jobs that were already accepted still run. Then its files are deleted, so nothing can be replayed on it."""
        return self._call(Release, "POST", f"{_release_path(name)}/retire")

    def identity(self) -> Identity:
        return self._call(Identity, "GET", "/v1/overview")

    def workers(self) -> list[WorkerManifest]:
        """The workers that are running, whether or not their model has loaded."""
        return self._call(_Overview, "GET", "/v1/overview").workers

    def add_canvas_stage(self, request: JobRequest) -> Job:
        """Creates a stage's job, for `canvas.stage`."""
        return self._create(Job, "/v1/canvas/stages", request.model_dump(exclude_unset=True))

    def send_canvas_stage(self, job_id: str, sending: CanvasStageMessage) -> Job:
        """Called when a canvas is about to send the stage's Celery message."""
        return self._call(Job, "POST", f"/v1/canvas/stages/{_path_segment(job_id)}/send", body=sending.model_dump())

    def announce_canvas_stages(self, job_ids: list[str]) -> None:
        """Called when a canvas is about to send a task of its own, which these stages wait for."""
        self._call(CanvasAnnouncement, "POST", "/v1/canvas/announcements", body={"stages": job_ids})

    def add_canvas_note(self, text: str, sources: list[str]) -> str:
        """Stores text for `canvas.put`, and returns its id."""
        return self._create(CanvasNote, "/v1/canvas/notes", {"text": text, "sources": sources}).id

    def _create(self, model: type[Model], path: str, body: Any, key: str | None = None, **query: Any) -> Model:
        if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
            raise WorkupError("invalid_request", "An idempotency key must be printable ASCII, with no outer spaces.")
        return self._call(model, "POST", path, body=body, key=key or str(uuid.uuid4()), **query)

    def _pages(self, model: type[Page[PageItem]], path: str, **filters: Any) -> Iterator[PageItem]:
        cursor = None
        while True:
            page = self._call(model, "GET", path, cursor=cursor, limit=limits.PAGE_SIZE, **filters)
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def _call(self, model: type[Model], method: str, path: str, **options: Any) -> Model:
        return self._read(model, self._connection.call(method, path, **options))

    def _read(self, model: type[Model], content: bytes | str) -> Model:
        try:
            found = model.model_validate_json(content)
        except ValidationError:
            raise self._connection.unexpected_response("in an unknown form") from None
        _check_outputs(found)
        return found


def _check_outputs(found: BaseModel) -> None:
    for part in found.items if isinstance(found, Page) else found.jobs if isinstance(found, Workup) else ():
        _check_outputs(part)
    if isinstance(found, Job) and found.result:
        if not (found.receipt and found.receipt.covers(found.result)):
            raise WorkupError("hash_mismatch", f"The output of job {found.id} does not match its receipt.")
        if found.result.parsed is not None:
            # The hash covers only the text, so the parsed value is rebuilt from the text.
            found.result.parsed = json.loads(found.result.text)


def _output_hashes(workup: Workup) -> list[str]:
    return [job.receipt.output_sha256 for job in workup.jobs if job.receipt and job.receipt.output_sha256]


def _path(item: Job | Workup) -> str:
    return f"/v1/{'workups' if isinstance(item, Workup) else 'jobs'}/{_path_segment(item.id)}"


def _release_path(name: str) -> str:
    if not re.fullmatch(RELEASE_NAME, name):
        rule = "up to 64 letters, digits, dots, _ and -, with a letter or digit first"
        raise WorkupError("invalid_request", f"A release's name has {rule}.")
    return f"/v1/releases/{name}"


def _path_segment(name: str, what: str = "the id of a job, a work-up or a group") -> str:
    """Escapes one segment of a URL's path. It refuses values such as `..` or "", which would change the route."""
    if not name.strip(".") or "/" in name:
        raise WorkupError("not_found", f"That is not {what}.")
    return quote(name, safe="", errors="replace")
