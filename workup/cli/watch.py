"""Takes a work-up as far as it can go from a terminal, and then says how it stands and how to go on."""

from collections.abc import Collection

from workup.cli import replies
from workup.cli.outputs import describe_ending, status_of, step_name
from workup.cli.progress import Progress
from workup.cli.session import Session
from workup.cli.terminal import show, show_json, tell
from workup.errors import WorkupError
from workup.types import Workup


def watch(session: Session, workup: Workup, as_json: bool, may_ask: bool, earlier: Collection[str]) -> Workup:
    """Ctrl-C cancels what is running. At a prompt nothing is, so the work-up goes on waiting."""
    progress, is_first = Progress(session, as_json, earlier), True
    try:
        with session.cancelling(workup):
            tell(f"Work-up {workup.id}\n")
            workup = progress.follow(workup)
        while may_ask and (replied := replies.reply(session, workup, is_first)):
            with session.cancelling(workup):
                workup, is_first = progress.follow(replied), False
    except (KeyboardInterrupt, WorkupError) as error:
        if isinstance(error, KeyboardInterrupt) or error.code not in ("rejected", "text_gone"):
            tell(f"\nAll that was sent is kept. {_resume(workup)}")
        raise
    closing = [describe_ending(workup)]
    if as_json:
        show_json(workup)
        failed = [job for job in workup.jobs if status_of(job) == "failed"]
        closing += [f"{step_name(job)}: {job.error.message}" for job in failed if job.error]
    (tell if as_json else show)("\n".join([*closing, *filter(None, [_next_step(workup), session.stages.notice])]))
    return workup


def _next_step(workup: Workup) -> str | None:
    if workup.status == "rejected" or any(job.text_state != "kept" for job in workup.jobs):
        return None
    if any(job.status != status_of(job) for job in workup.jobs):
        return "A resume would keep the altered output, so run the case again."
    if workup.status == "needs_review":
        return f"It goes on when a reviewer signs it in the console. To check: workup jobs show {workup.id}"
    if (waiting := workup.waiting_for) and not waiting.turn:
        return f"{_resume(workup)} --input {waiting.stage}=@FILE"
    return _resume(workup) if workup.status != "succeeded" or workup.remaining else None


def _resume(workup: Workup) -> str:
    return f"To go on: workup run --resume {workup.id}"
