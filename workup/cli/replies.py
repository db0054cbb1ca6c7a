"""Reads from standard input what a work-up waits for, and sends it: the patient's answer, or a stage's findings."""

import select
import sys

from workup.cli.outputs import stage_heading
from workup.cli.session import Session
from workup.cli.terminal import print_status
from workup.errors import SetupError, WorkupError
from workup.system import normalize_text
from workup.types import ResumeRequest, Workup

DONE_COMMAND = "/done"
# Pasted lines arrive within this time of each other, and typed lines do not.
_PASTE_SECONDS = 0.02


def read_and_send_reply(session: Session, workup: Workup, is_first: bool) -> Workup | None:
    """Returns the work-up after the reply, or None if it needs no input or standard input has ended."""
    if workup.status != "needs_input" or not (waiting := workup.waiting_for):
        return None
    try:
        if not waiting.turn:
            findings = _read_findings(stage_heading(waiting.stage, session.stages))
            return session.client.resume(workup, ResumeRequest(inputs={waiting.stage: findings})) if findings else None
        if is_first:
            print_status(
                f"(Give the patient's answer. {DONE_COMMAND} ends the interview, and Ctrl-C leaves it for later.)"
            )
        if (answer := _read_answer()) is None:
            return None
        return (
            session.client.end_interview(workup)
            if answer.lower() == DONE_COMMAND
            else session.client.answer(workup, answer)
        )
    except WorkupError as error:
        # Only a person can try again. A pipe's next line was meant for the next question.
        if not (is_terminal() and error.code in ("stale", "invalid_request", "setup")):
            raise
        print_status(f"That reply was not accepted. {error}")
        return session.client.workup(workup.id)


def read_case_from_terminal() -> str:
    print_status("Give the case, or the patient's opening words.")
    if (opening := _read_answer()) is None:
        raise SetupError("No case was given.")
    return opening


def is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _read_answer() -> str | None:
    """Reads one non-blank line. Lines that were pasted with it are part of the same answer."""
    while (text := _read_line("Patient: ")) is not None:
        while is_terminal() and select.select([sys.stdin], [], [], _PASTE_SECONDS)[0] and (more := _read_line("")):
            text += more
        if answer := normalize_text(text).strip():
            print_status("" if is_terminal() else f"Patient: {answer}\n")
            return answer
    return None


def _read_findings(stage: str) -> str:
    print_status(f"{stage} waits for findings. Give them, and then an empty line. Ctrl-C leaves it for later.")
    text = ""
    while (line := _read_line("Findings: ")) is not None and (
        normalize_text(line).strip() or not normalize_text(text).strip()
    ):
        text += line
    return normalize_text(text).strip()


def _read_line(prompt: str) -> str | None:
    """Returns the line with its line ending, or None at the end of the input."""
    if sys.stdin is None:
        return None
    if is_terminal():
        print(prompt, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.buffer.readline()):
        if is_terminal():
            print_status("")
        return None
    try:
        return line.decode(sys.stdin.encoding)
    except UnicodeDecodeError:
        raise SetupError(f"Standard input is not {sys.stdin.encoding}. PYTHONIOENCODING can name another.") from None
