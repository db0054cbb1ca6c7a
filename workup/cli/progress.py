"""Shows a work-up while it runs. Progress and streamed text go to standard error."""

import sys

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


def watch(session: Session, workup: Workup, as_json: bool) -> Workup:
    """Follows it to its end, shows each output, and says how to go on."""
    with session.cancelling(workup):
        tell(f"Work-up {workup.id}\n")
        workup = _follow(session, workup, as_json)
    closing = [describe_ending(workup)]
    if as_json:
        show_json(workup)
        failed = [job for job in workup.jobs if status_of(job) == "failed"]
        closing += [f"{job.stage}: {job.error.message}" for job in failed if job.error]
    if any(job.status != status_of(job) for job in workup.jobs):
        closing.append("A resume would share the altered output, so run the case again.")
    elif status_of(workup) == "held":
        closing.append("It goes on when a reviewer signs it, on the console's Review page.")
    elif workup.status != "succeeded" or workup.jobs[-1].stage != session.stages.chain[-1]:
        closing.append(f"To go on: workup run --resume {workup.id}")
    (tell if as_json else show)("\n".join([*closing, *filter(None, [session.stages.notice])]))
    return workup


def _follow(session: Session, workup: Workup, as_json: bool) -> Workup:
    """As it ended. Unless `as_json`, each job's note is shown once, in the order of the stages."""
    console = Console(stderr=True)
    view = _Screen(console) if console.is_interactive else _Log(streams=as_json)
    ahead = [job.id for job in workup.jobs]
    # A resumed work-up shares these with the one before it. Their text is not new.
    past = {job.id for job in workup.jobs if job.workup_id != workup.id}
    latest: dict[str, Job] = {}
    told = None
    try:
        for event in session.client.stream(workup):
            if isinstance(event.item, Workup):
                workup, latest = event.item, {job.id: job for job in event.item.jobs}
            elif event.item:
                latest[event.item.id] = event.item
            while ahead and ahead[0] in latest and latest[ahead[0]].ended:
                view.clear()
                ended = latest[ahead.pop(0)]
                if not as_json:
                    show(describe_job(ended, session.stages))
            writing = event.kind == "text" and event.job_id not in past
            line = ahead and _status(session, workup, ahead[0], latest.get(ahead[0]), writing)
            if line and line != told:
                view.status(told := line)
            if writing:
                view.text(event.text)
            elif event.kind == "reset":
                view.reset()
    finally:
        view.clear()
    return workup


def _status(session: Session, workup: Workup, job_id: str, job: Job | None, writing: bool) -> str | None:
    """A job that ended before the stream began sends its text ahead of its state."""
    if writing or (job and job.status == "running"):
        state = "running"
    elif job and job.status == "queued":
        state = f"queued, {job.queue_position - 1} ahead" if job.queue_position and job.queue_position > 1 else "queued"
    else:
        return None
    number, stage = next((place, each.stage) for place, each in enumerate(workup.jobs, 1) if each.id == job_id)
    return f"[{number}/{len(workup.jobs)}] {heading(stage, session.stages)}: {state}"
