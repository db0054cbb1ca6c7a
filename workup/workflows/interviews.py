"""Runs an interview: decides whether each output ends it, and records each of the patient's answers."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from workup.audit import ledger
from workup.db import Transaction, texts
from workup.errors import JobError, WorkupError
from workup.jobs import JobRecord, creation
from workup.jobs import records as job_records
from workup.stages import expressions
from workup.types import Result, hash_structure
from workup.types.interviews import Answer, InterviewConfig, TurnRequest, question_in
from workup.workflows import history, outputs, records, steps
from workup.workflows.records import WorkupRecord


def ends_interview(
    interview: InterviewConfig, stage: str, result: Result, variables: Callable[[], Mapping[str, Any]]
) -> bool:
    """Whether this output ends the interview. Raises `JobError` if it does not, and has no question to ask."""
    if interview.until and expressions.is_true(interview.until, variables(), f"stages.{stage}.interview.until"):
        return True
    if question_in(result) is None:
        raise JobError(
            "no_question", "The interview has not ended, but this output has no question. Check its `until`."
        )
    return False


def take_turn(tx: Transaction, workup: WorkupRecord, request: TurnRequest, by: str) -> None:
    """Records an answer, ends the interview, or both. Repeating the same request changes nothing."""
    if workup.status == "rejected":
        raise WorkupError("rejected", "A reviewer has rejected the work-up, which is final.")
    if workup.text_state != "kept":
        raise WorkupError("text_gone", "The work-up's text has expired or was erased.")
    questions = [job for job in workup.steps if job.turn]
    if not questions or workup.replay_of:
        raise WorkupError("no_question", "The work-up has asked no question.")
    last, is_changed = questions[-1], False
    if request.text is not None and not _is_repeat(tx, questions, request):
        _require_awaited_turn(workup, last, request.turn)
        _store_answer(tx, last, Answer(turn=request.turn or 0, text=request.text, salt=secrets.token_hex(16)), by)
        history.append(
            tx, workup, "answer", by, stage=last.stage, job_id=last.id, turn=last.turn, ledger_seq=last.answer_seq
        )
        is_changed = True
    # In a stage chain with several interviews, `turn` says which one the caller means.
    meant = next((job.stage for job in questions if job.turn == request.turn), last.stage)
    if request.done and meant not in workup.closed:
        if workup.status in ("failed", "cancelled"):
            raise WorkupError("stale", f"The work-up has {workup.status}. Resume it first.")
        steps.close_interview(tx, workup, meant, by)
        is_changed = True
    if is_changed:
        records.update(tx, workup, deadline=creation.deadline_in(tx, outputs.options(tx, workup).deadline_seconds))
        steps.advance_workup(tx, workup, by)


def _is_repeat(tx: Transaction, questions: list[JobRecord], request: TurnRequest) -> bool:
    latest = outputs.answers(tx, [job for job in questions if job.answer_seq][-1:])
    return any((each.turn, each.text) == (request.turn, request.text) for each in latest.values())


def _require_awaited_turn(workup: WorkupRecord, last: JobRecord, turn: int | None) -> None:
    if workup.status != "needs_input" or last.stage in workup.closed:
        state = "its interview has ended" if last.stage in workup.closed else f"it is {workup.status}"
        raise WorkupError("stale", f"The work-up is not waiting for an answer: {state}. Nothing was changed.")
    if turn != last.turn:
        raise WorkupError("stale", f"The work-up waits for the answer to turn {last.turn}. Nothing was changed.")


def _store_answer(tx: Transaction, question: JobRecord, answer: Answer, by: str) -> None:
    """Stores the answer with the question's text, so that both expire and are erased together."""
    texts.put(tx, question.id, {"answer": answer.model_dump_json()})
    facts = {"kind": "answer", "job_id": question.id, "workup_id": question.workup, "owner": question.owner, "by": by}
    receipt = {"request_sha256": hash_structure(answer.model_dump())}
    job_records.update(tx, question, answer_seq=ledger.append(tx, {**facts, "turn": answer.turn, "receipt": receipt}))
