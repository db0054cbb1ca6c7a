"""Reads from standard input what a work-up waits for, and sends it: the patient's answer, or a stage's findings."""

import select
import sys

from workup.cli.outputs import heading
from workup.cli.session import Session
from workup.cli.terminal import tell
from workup.errors import SetupError, WorkupError
from workup.system import tidy
from workup.types import ResumeRequest, Workup

DONE = "/done"
# Pasted lines follow one another faster than this, and typed ones do not.
_PASTE_SECONDS = 0.02


def reply(session: Session, workup: Workup, is_first: bool) -> Workup | None:
    """The work-up after the reply. None if it waits for no input, or the input has ended."""
    if workup.status != "needs_input" or not (waiting := workup.waiting_for):
        return None
    try:
        if not waiting.turn:
            findings = _read_findings(heading(waiting.stage, session.stages))
            return session.client.resume(workup, ResumeRequest(inputs={waiting.stage: findings})) if findings else None
        if is_first:
            tell(f"(Give the patient's answer. {DONE} ends the interview, and Ctrl-C leaves it for later.)")
        if (answer := _read_answer()) is None:
            return None
        return session.client.end_interview(workup) if answer.lower() == DONE else session.client.answer(workup, answer)
    except WorkupError as error:
        # A pipe's next line was meant for the next question.
        if not (is_terminal() and error.code in ("stale", "invalid_request", "setup")):
            raise
        tell(f"That was not taken. {error}")
        return session.client.workup(workup.id)


def read_opening() -> str:
    tell("Give the case, or the patient's opening words.")
    if (opening := _read_answer()) is None:
        raise SetupError("No case was given.")
    return opening


def is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _read_answer() -> str | None:
    """One line that is not blank. Lines that were pasted with it belong to it, and not to questions still to come."""
    while (text := _read_line("Patient: ")) is not None:
        while is_terminal() and select.select([sys.stdin], [], [], _PASTE_SECONDS)[0] and (more := _read_line("")):
            text += more
        if answer := tidy(text).strip():
            tell("" if is_terminal() else f"Patient: {answer}\n")
            return answer
    return None


def _read_findings(stage: str) -> str:
    tell(f"{stage} waits for findings. Give them, and then an empty line. Ctrl-C leaves it for later.")
    text = ""
    while (line := _read_line("Findings: ")) is not None and (tidy(line).strip() or not tidy(text).strip()):
        text += line
    return tidy(text).strip()


def _read_line(prompt: str) -> str | None:
    """With its line end. None at the end of the input."""
    if sys.stdin is None:
        return None
    if is_terminal():
        print(prompt, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.buffer.readline()):
        if is_terminal():
            tell("")
        return None
    try:
        return line.decode(sys.stdin.encoding)
    except UnicodeDecodeError:
        raise SetupError(f"Standard input is not {sys.stdin.encoding}. PYTHONIOENCODING can name another.") from None
