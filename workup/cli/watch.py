"""Follows a work-up from a terminal until it stops, and then prints its state and how to continue it."""

from collections.abc import Collection

from workup.cli import replies
from workup.cli.outputs import describe_outcome, effective_status, step_name
from workup.cli.progress import Progress
from workup.cli.session import Session
from workup.cli.terminal import print_json, print_result, print_status
from workup.errors import WorkupError
from workup.types import Workup


def watch(session: Session, workup: Workup, as_json: bool, may_ask: bool, earlier: Collection[str]) -> Workup:
    """Ctrl-C cancels a running job. At a prompt no job is running, so the work-up just keeps waiting."""
    progress, is_first = Progress(session, as_json, earlier), True
    try:
        with session.cancel_on_interrupt(workup):
            print_status(f"Work-up {workup.id}\n")
            workup = progress.follow(workup)
        while may_ask and (replied := replies.read_and_send_reply(session, workup, is_first)):
            with session.cancel_on_interrupt(workup):
                workup, is_first = progress.follow(replied), False
    except (KeyboardInterrupt, WorkupError) as error:
        if isinstance(error, KeyboardInterrupt) or error.code not in ("rejected", "text_gone"):
            print_status(f"\nAll that was sent is kept. {_resume_hint(workup)}")
        raise
    closing = [describe_outcome(workup)]
    if as_json:
        print_json(workup)
        failed = [job for job in workup.jobs if effective_status(job) == "failed"]
        closing += [f"{step_name(job)}: {job.error.message}" for job in failed if job.error]
    (print_status if as_json else print_result)(
        "\n".join([*closing, *filter(None, [_next_step(workup), session.stages.notice])])
    )
    return workup


def _next_step(workup: Workup) -> str | None:
    if workup.status == "rejected" or any(job.text_state != "kept" for job in workup.jobs):
        return None
    if any(job.status != effective_status(job) for job in workup.jobs):
        return "A resume would keep the altered output, so run the case again."
    if workup.status == "needs_review":
        return f"It goes on when a reviewer signs it in the console. To check: workup jobs show {workup.id}"
    if (waiting := workup.waiting_for) and not waiting.turn:
        return f"{_resume_hint(workup)} --input {waiting.stage}=@FILE"
    return _resume_hint(workup) if workup.status != "succeeded" or workup.remaining else None


def _resume_hint(workup: Workup) -> str:
    return f"To go on: workup run --resume {workup.id}"
