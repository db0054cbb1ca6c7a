"""The routes that `workup.canvas` calls. Other programs do not need them."""

from workup.broker import references
from workup.errors import WorkupError
from workup.jobs import canvas_notes, records
from workup.lifecycle import handoffs
from workup.types import Job, JobRequest
from workup.types.canvas import CanvasAnnouncement, CanvasNote, CanvasStageMessage, NewCanvasNote
from workup_api.auth import caller
from workup_api.http import IDEMPOTENCY_HEADER, Router
from workup_api.services import lookup, service, submit

router = Router("Canvas")


@router.route("POST", "/v1/canvas/stages", creates="/v1/jobs", media_in=lambda body: body.media)
def add_canvas_stage(body: JobRequest) -> Job:
    """Store a job that waits until a Celery canvas sends it.

    The Python module `workup.canvas` calls the canvas routes. Other programs do not need them.
    """
    if body.webhook:
        raise WorkupError("invalid_request", "A canvas stage takes no webhook. Link a task of your own.")
    return submit.submit_job(lambda: submit.new_job(body), on_canvas=True)


@router.route("POST", "/v1/canvas/stages/<job_id>/send")
def send_canvas_stage(job_id: str, body: CanvasStageMessage) -> Job:
    """Queue a canvas's job.

    Its Celery message is saved, so that it can be sent again if Redis loses it. The caller must also have access to
    this server's Redis.
    """
    api, job = service(), lookup.job_record(job_id)
    if not api.broker.redis.exists(references.proof_key(job.id, body.delivery)):
        raise WorkupError("forbidden", "Only a program that sends the message through this server's Redis may save it.")
    with api.db.read() as tx:
        later = records.get_many(tx, references.later_stages(body.message.model_dump()))
    if not job.on_canvas or any(each.owner != job.owner for each in later):
        raise WorkupError("invalid_reference", "A canvas must have only stages that one key made with `canvas.stage`.")
    api.dispatcher.save_and_enqueue(job.id, body)
    return lookup.job(job.id)


@router.route("POST", "/v1/canvas/announcements")
def announce_canvas_stages(body: CanvasAnnouncement) -> CanvasAnnouncement:
    """Declare that these stages wait for one of the caller's own Celery tasks.

    They then end, instead of waiting for ever, if Redis loses that task's message.
    """
    with service().db.write() as tx:
        handoffs.mark_announced(tx, caller().name, body.stages)
    return body


@router.route("POST", "/v1/canvas/notes", headers=(IDEMPOTENCY_HEADER,))
def add_canvas_note(body: NewCanvasNote) -> CanvasNote:
    """Store text that a Celery task passes to the next stage.

    The response has its id, so that the text itself need not go through Redis.
    """
    owner = caller().name
    return CanvasNote(
        id=submit.idempotently(
            lambda: submit.store([], lambda tx: canvas_notes.put(tx, owner, body.text, body.sources))
        )
    )
