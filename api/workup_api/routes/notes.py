"""A work-up's note, and its delivery to the FHIR server."""

import base64
import hashlib
import json

from flask import Response
from pydantic import Field

from workup.jobs import records as job_records
from workup.notes import content, document, fhir
from workup.types import NoteFormat, Workup
from workup.workflows import deliveries, note_versions, records
from workup_api.http import Query, Router
from workup_api.services import lookup, service

router = Router("Notes")

_STYLE_SHA256 = base64.b64encode(hashlib.sha256(document.STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_SHA256}'; frame-ancestors 'none'"
_MEDIA_TYPES = {"markdown": "text/markdown", "html": "text/html", "fhir": fhir.MEDIA_TYPE}


class NoteQuery(Query):
    format: NoteFormat = Field("markdown", description="`fhir` is an R4 transaction Bundle.")


@router.route("GET", "/v1/workups/<workup_id>/note", media_type=tuple(_MEDIA_TYPES.values()))
def get_note(workup_id: str, query: NoteQuery) -> Response:
    """Get a work-up's current outputs as a note, in Markdown, HTML or FHIR.

    The note names the patient and the signers, and says which parts are not signed.
    """
    workup_id = lookup.workup_record(workup_id).id
    with service().db.read() as tx:
        (workup,) = records.get_many(tx, [workup_id])
        if query.format == "fhir":
            text = json.dumps(fhir.current_bundle(tx, workup), ensure_ascii=False)
        else:
            text = document.to_markdown(note := content.read(tx, workup, note_versions.current(workup)))
            text = document.to_html(note, text) if query.format == "html" else text
        # A Bundle also holds the signed notes that it replaces.
        earlier = [job for each in workup.signed_notes if query.format == "fhir" for job in each.jobs]
        jobs = [*workup.outputs, *job_records.get_many(tx, earlier)]
    # The console displays the HTML, so that is logged as a view. The other formats are logged as downloads.
    lookup.log_read(jobs, download=query.format != "html")
    return Response(text, mimetype=_MEDIA_TYPES[query.format], headers={"Content-Security-Policy": _POLICY})


@router.route("POST", "/v1/workups/<workup_id>/deliver", access="reviewer")
def deliver_note(workup_id: str) -> Workup:
    """Send the latest signed note, or its rejection, to the FHIR server again.

    Use this after a delivery has failed. It creates no duplicate on the server. The work-up's `delivery` field shows
    the outcome.
    """
    workup_id = lookup.workup_record(workup_id).id
    with service().db.write() as tx:
        deliveries.retry(tx, records.get_many(tx, [workup_id])[0])
    return lookup.workup(workup_id)
