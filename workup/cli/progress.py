"""Shows a work-up while it runs. Progress and streamed text go to standard error."""

import sys
from collections.abc import Collection

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from workup.cli.outputs import describe_ending, describe_job, heading, status_of
from workup.cli.session import Session
from workup.cli.terminal import escape_controls, show, show_json, tell
from workup.types import Job, Workup

_LINES = 8


class _Log:
    """For a file or a pipe, where everything stays. So text is streamed only if no note will repeat it."""

    def __init__(self, streams: bool) -> None:
        self._streams, self._mid_line = streams, False

    def status(self, line: str) -> None:
        self.clear()
        tell(line)

    def text(self, piece: str) -> None:
        if self._streams:
            print(escape_controls(piece), end="", file=sys.stderr, flush=True)
            self._mid_line = True

    def reset(self) -> None:
        if self._streams:
            self.status("(That text was withdrawn.)")

    def clear(self) -> None:
        if self._mid_line:
            tell("")
        self._mid_line = False


class _Screen:
    """For a terminal: a spinner and the last lines of the text, which make way for the readable output."""

    def __init__(self, console: Console) -> None:
        self._console, self._spinner, self._text = console, Spinner("line"), ""
        self._live: Live | None = None

    def status(self, line: str) -> None:
        self._spinner.update(text=Text(escape_controls(line), "bold"))
        if not self._live:
            self._live = Live(console=self._console, get_renderable=self._view, transient=True, redirect_stdout=False)
            self._live.start(refresh=True)

    def text(self, piece: str) -> None:
        self._text += escape_controls(piece)

    def reset(self) -> None:
        self._text = ""

    def clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live, self._text = None, ""

    def _view(self) -> Group:
        return Group(self._spinner, *Text(self._text, "dim").wrap(self._console, self._console.width)[-_LINES:])


def watch(session: Session, workup: Workup, as_json: bool, earlier: Collection[str] = ()) -> Workup:
    """Follows it until it ends or needs a person, shows each output, and says how to go on.

    `earlier` are the ids of the jobs that it had before a resume. Their text is not streamed again.
    """
    with session.cancelling(workup):
        tell(f"Work-up {workup.id}\n")
        workup = _follow(session, workup, as_json, earlier)
    closing = [describe_ending(workup)]
    if as_json:
        show_json(workup)
        failed = [job for job in workup.jobs if status_of(job) == "failed"]
        closing += [f"{job.stage}: {job.error.message}" for job in failed if job.error]
    (tell if as_json else show)("\n".join([*closing, *filter(None, [_next_step(workup), session.stages.notice])]))
    return workup


def _next_step(workup: Workup) -> str | None:
    if workup.status == "rejected" or any(job.text_state != "kept" for job in workup.jobs):
        return None
    if any(job.status != status_of(job) for job in workup.jobs):
        return "A resume would keep the altered output, so run the case again."
    if workup.status == "needs_review":
        return f"It goes on when a reviewer signs it in the console. To check: workup jobs show {workup.id}"
    if workup.status != "succeeded" or workup.remaining:
        return f"To go on: workup run --resume {workup.id}"
    return None


def _follow(session: Session, workup: Workup, as_json: bool, earlier: Collection[str]) -> Workup:
    """Unless `as_json`, each job's note is shown when it ends. The next job exists only from then on."""
    console = Console(stderr=True)
    view = _Screen(console) if console.is_interactive else _Log(streams=as_json)
    told = None
    try:
        for event in session.client.stream(workup):
            state = None
            if isinstance(event.item, Workup):
                workup = event.item
            elif event.item and event.item.ended:
                view.clear()
                told = None
                if not as_json:
                    show(describe_job(event.item, session.stages))
            elif event.item:
                state = _state(event.item)
            elif event.kind == "reset":
                view.reset()
            elif event.kind == "text" and event.job_id not in earlier:
                # A job that ended before the stream reached it sends its text ahead of its state.
                state = "running"
            if state and (line := f"{_title(session, workup, event.stage)}: {state}") != told:
                view.status(told := line)
            if state and event.text:
                view.text(event.text)
    finally:
        view.clear()
    return workup


def _state(job: Job) -> str:
    ahead = (job.queue_position or 1) - 1
    return f"{job.status}, {ahead} ahead" if ahead else job.status


def _title(session: Session, workup: Workup, stage: str) -> str:
    """Another caller's resume may have added the stage since `workup` was read."""
    place = f"[{workup.stages.index(stage) + 1}/{len(workup.stages)}] " if stage in workup.stages else ""
    return place + heading(stage, session.stages)
