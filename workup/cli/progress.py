"""Shows a work-up while it runs. Progress, streamed text and the model's questions go to standard error."""

import sys
from collections import defaultdict
from collections.abc import Collection

from pydantic_core import from_json
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from workup.cli.outputs import describe_job, describe_turn, stage_heading, step_title
from workup.cli.session import Session
from workup.cli.terminal import escape_controls, print_result, print_status
from workup.client import Event
from workup.types import Job, Workup

_VISIBLE_LINES = 8


class _PlainView:
    """For a file or a pipe, which cannot be redrawn. It streams text only if the final output will not repeat it."""

    def __init__(self, streams: bool) -> None:
        self._streams, self._mid_line, self._text = streams, False, ""

    def status(self, line: str) -> None:
        self._end_line()
        print_status(line)

    def text(self, so_far: str, is_question: bool) -> None:
        if not self._streams or is_question or so_far == self._text:
            return
        if not so_far.startswith(self._text):
            self.status("(That text was withdrawn.)")
            self._text = ""
        print(escape_controls(so_far[len(self._text) :]), end="", file=sys.stderr, flush=True)
        self._mid_line, self._text = bool(so_far), so_far

    def clear(self) -> None:
        self._end_line()
        self._text = ""

    def _end_line(self) -> None:
        if self._mid_line:
            print_status("")
        self._mid_line = False


class _LiveView:
    """For a terminal: a spinner and the last lines of the text, which the formatted output later replaces."""

    def __init__(self, console: Console) -> None:
        self._console, self._spinner, self._text = console, Spinner("line"), ""
        self._live: Live | None = None

    def status(self, line: str) -> None:
        self._spinner.update(text=Text(escape_controls(line), "bold"))
        if not self._live:
            self._live = Live(console=self._console, get_renderable=self._view, transient=True, redirect_stdout=False)
            self._live.start(refresh=True)

    def text(self, so_far: str, is_question: bool) -> None:
        self._text = f"Model: {_question_so_far(so_far)}" if is_question and so_far else so_far

    def clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live, self._text = None, ""

    def _view(self) -> Group:
        text = Text(escape_controls(self._text), "dim")
        return Group(self._spinner, *text.wrap(self._console, self._console.width)[-_VISIBLE_LINES:])


class Progress:
    """Shows each job once and in the work-up's order, even though the items of a fan-out run concurrently."""

    def __init__(self, session: Session, as_json: bool, earlier: Collection[str]) -> None:
        """`earlier` is the ids of the jobs that had ended before a resume. Their text is not streamed again."""
        self._session, self._as_json, self._earlier = session, as_json, earlier
        console = Console(stderr=True)
        self._view = _LiveView(console) if console.is_interactive else _PlainView(streams=as_json)
        self._interviews = {stage.name for stage in session.stages.stages if stage.interview}
        self._last_event: str | None = None
        self._status: str | None = None
        # By job id: the latest event of each job that has not been shown yet, and its text so far.
        self._pending: dict[str, Event] = {}
        self._texts: defaultdict[str, str] = defaultdict(str)
        self._shown: set[str] = set()
        self._recorded: set[str] = set()

    def follow(self, workup: Workup) -> Workup:
        """Returns when the work-up ends or needs a person. A later call continues from that point."""
        for job in workup.jobs:
            if job.id in self._shown:
                self._record_answer(job)
        try:
            for event in self._session.client.stream(workup, self._last_event):
                if isinstance(event.item, Workup):
                    workup, self._last_event = event.item, event.id
                else:
                    self._record_event(event)
                    self._update(workup)
        finally:
            self._clear()
        # A job that an amendment replaced while it ran gets no final event, and would block the jobs after it.
        self._pending.clear()
        for job in workup.jobs:
            self._show(job)
        return workup

    def _record_event(self, event: Event) -> None:
        if event.kind == "state" or (event.kind == "text" and event.job_id not in self._pending):
            # A job that ended before the stream reached it sends its text ahead of its state.
            self._pending[event.job_id] = event
        if event.kind == "reset":
            self._texts.pop(event.job_id, None)
        elif event.job_id not in self._earlier:
            self._texts[event.job_id] += event.text

    def _update(self, workup: Workup) -> None:
        for event in list(self._pending.values()):
            job = event.item if isinstance(event.item, Job) else None
            if job and job.ended:
                del self._pending[job.id]
                self._clear()
                self._show(job)
                continue
            if job or event.job_id not in self._earlier:
                title = (
                    step_title(job, self._session.stages) if job else stage_heading(event.stage, self._session.stages)
                )
                line = f"{_stage_counter(workup, event.stage)}{title}: {_state(job) if job else 'running'}"
                if line != self._status:
                    self._view.status(line)
                self._status = line
                self._view.text(self._texts[event.job_id], event.stage in self._interviews)
            return

    def _show(self, job: Job) -> None:
        if job.id in self._shown:
            return
        self._shown.add(job.id)
        if job.question:
            print_status(describe_turn(job) + "\n" * bool(job.answer))
            self._record_answer(job)
        elif not self._as_json:
            print_result(describe_job(job, self._session.stages))

    def _record_answer(self, job: Job) -> None:
        """Writes an answered question to redirected output. On a terminal, the conversation is already visible."""
        if job.answer and job.id not in self._recorded and not (self._as_json or sys.stdout.isatty()):
            self._recorded.add(job.id)
            print_result(describe_job(job, self._session.stages))

    def _clear(self) -> None:
        self._view.clear()
        self._status = None


def _question_so_far(text: str) -> str:
    """The text itself or, if it is the start of a JSON object, its `question` field so far."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        return str(from_json(text, allow_partial="trailing-strings").get("question") or "")
    except ValueError:
        return ""


def _state(job: Job) -> str:
    ahead = (job.queue_position or 1) - 1
    return f"{job.status}, {ahead} ahead" if ahead else job.status


def _stage_counter(workup: Workup, stage: str) -> str:
    """The "[2/4]" prefix. It is empty for a stage that another caller's resume added after `workup` was read."""
    return f"[{workup.stages.index(stage) + 1}/{len(workup.stages)}] " if stage in workup.stages else ""
