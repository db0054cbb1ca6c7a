"""A note as a FHIR R4 transaction, marked as HL7's "AI Transparency on FHIR" defines.

Each entry is conditional on an identifier, so a Bundle that is posted twice stores nothing twice.
"""

import base64
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from workup.db import Transaction
from workup.notes import content, document, layout
from workup.notes.content import Note
from workup.notes.markdown import one_line, to_xhtml
from workup.types import Patient, ReleasePin
from workup.workflows import WorkupRecord, note_versions
from workup.workflows.records import NoteVersion

Json = dict[str, Any]
Status = Literal["current", "superseded", "entered-in-error"]

MEDIA_TYPE = "application/fhir+json"
# The systems of Workup's own identifiers.
NOTE, WORKUP, PERSON, RELEASE, RECEIPT = (
    f"urn:workup:{name}" for name in ("note", "workup", "person", "release", "output-sha256")
)
_AI_GUIDE_URL = "http://hl7.org/fhir/uv/aitransparency"
_HL7 = "http://terminology.hl7.org/CodeSystem"
_AI_ASSERTED = {"system": f"{_HL7}/v3-ObservationValue", "code": "AIAST", "display": "Artificial Intelligence asserted"}
# The guide asks for exactly this, with no display.
_AI = {"coding": [{"system": f"{_AI_GUIDE_URL}/CodeSystem/AIdeviceTypeCS", "code": "Artificial-Intelligence"}]}
_LANGUAGE_MODEL = {
    "coding": [{"system": f"{_AI_GUIDE_URL}/CodeSystem/AIdeviceTypeCS", "code": "Large-Language-Models"}]
}
# LOINC's most general kind of document: "Note".
_DEFAULT_TYPE = "34109-9"


def current_bundle(tx: Transaction, workup: WorkupRecord) -> Json:
    """Returns the Bundle of the work-up's current outputs. An unsigned draft does not supersede a signed note."""
    latest, signed = note_versions.current(workup), note_versions.signed(workup)
    earlier = [each for each in signed if each.id != latest.id]
    if workup.status != "rejected":
        return bundle(tx, workup, latest, earlier if latest.is_final else [])
    # After a rejection, the last signed note is retracted. If there is none, the draft is the only note to retract.
    others = [latest] if signed and latest.jobs and not latest.is_final else []
    return bundle(tx, workup, signed[-1], [*signed[:-1], *others]) if signed else bundle(tx, workup, latest, [])


def bundle(tx: Transaction, workup: WorkupRecord, latest: NoteVersion, others: list[NoteVersion]) -> Json:
    """Returns a transaction that stores `latest`, and marks `others` as superseded or entered in error."""
    is_rejected = workup.status == "rejected"
    head, rest = content.read(tx, workup, latest), [content.read(tx, workup, each) for each in others]
    included = {each.id for each in others}
    entries = [_document(head, "entered-in-error" if is_rejected else "current", included), _provenance(head)]
    entries += [_document(each, "superseded" if each.version.is_final else "entered-in-error", set()) for each in rest]
    people = {person: note.names[person] for note in (head, *rest) for person in _authors(note)}
    entries += [_practitioner(person, name) for person, name in people.items()]
    entries += map(_device, {pin and pin.sha256: pin for note in (head, *rest) for pin in _releases(note)}.values())
    return transaction(entries)


def transaction(entries: list[Json]) -> Json:
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


def search_token(system: str, value: str) -> str:
    """Escapes an identifier for a FHIR search, in which a comma in a patient's number would otherwise mean "or"."""
    return quote("|".join(re.sub(r"[\\|,$]", r"\\\g<0>", part) for part in (system, value)), safe=":/")


def _document(note: Note, status: Status, included: set[str]) -> Json:
    """Builds a DocumentReference entry. `included` has the ids of the other note versions in the same Bundle."""
    markdown, approval, version = document.to_markdown(note), note.approval, note.version
    signed = [each.id for each in note_versions.signed(note.workup)]
    earlier = signed[: signed.index(version.id)] if version.id in signed else []
    replaced = [each for each in earlier if each in included] or earlier[-1:]
    final = "amended" if earlier else "final"
    forms = {"text/html": document.to_html(note, markdown), "text/markdown": markdown}
    resource = {
        "resourceType": "DocumentReference",
        "meta": {"security": [_AI_ASSERTED]},
        "text": {
            "status": "additional",
            "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{to_xhtml(markdown)}</div>',
        },
        "masterIdentifier": {"system": NOTE, "value": version.id},
        "identifier": [{"system": WORKUP, "value": note.workup.id}],
        "status": status,
        "docStatus": status if status == "entered-in-error" else final if approval else "preliminary",
        "type": {
            "coding": [{"system": "http://loinc.org", "code": note.stage_config.note.type or _DEFAULT_TYPE}],
            "text": one_line(note.stage_config.note.title),
        },
        "subject": note.patient and _subject(note.patient),
        "date": _instant(note.date),
        "author": [
            *(_practitioner_reference(note, each) for each in _authors(note)),
            *map(_device_reference, _releases(note)),
        ],
        "authenticator": approval and _practitioner_reference(note, approval.by),
        "relatesTo": [{"code": "replaces", "target": _other_document(each, each in included)} for each in replaced],
        "description": document.title(note),
        "content": [{"attachment": _attachment(note, kind, text)} for kind, text in forms.items()],
        "context": _without_empty({"event": list(_codes(note))}),
    }
    return _entry(resource, version.id, "PUT", f"identifier={search_token(NOTE, version.id)}")


def _attachment(note: Note, kind: str, text: str) -> Json:
    data = base64.b64encode(text.encode()).decode()
    return {"contentType": f"{kind}; charset=utf-8", "data": data, "title": document.title(note)}


def _other_document(note_id: str, is_included: bool) -> Json:
    reference = _full_url("DocumentReference", note_id) if is_included else None
    return _without_empty({"reference": reference, "identifier": {"system": NOTE, "value": note_id}})


def _subject(patient: Patient) -> Json:
    """A conditional reference: the server finds its own patient, and refuses the note unless it has exactly one."""
    return _without_empty(
        {
            "reference": f"Patient?identifier={search_token(patient.system or '', patient.id)}",
            "identifier": _without_empty({"system": patient.system, "value": patient.id}),
            "display": patient.name,
        }
    )


def _codes(note: Note) -> Iterator[Json]:
    """Yields the note's codes. Each one's text names its field, so that a diagnosis to rule out is not read as made."""
    for output in note.outputs:
        for system, entry, fields in output.codes:
            place = ", ".join([note.title_of(output.job.stage), *map(layout.humanize, fields)])
            coding = _without_empty({"system": system, "code": entry.code, "display": entry.description})
            yield {"coding": [coding], "text": one_line(f"{place}: {entry.text()}")}


def _provenance(note: Note) -> Json:
    """FHIR R4 gives a Provenance no identifier, so a tag identifies it instead."""
    amenders = dict.fromkeys(each.job.amended_by for each in note.outputs if each.job.amended_by)
    agents = [
        {"type": _participant_type("author"), "role": [_AI], "who": _device_reference(pin)} for pin in _releases(note)
    ]
    agents += [{"type": _participant_type("author"), "who": _practitioner_reference(note, each)} for each in amenders]
    agents += [
        {"type": _participant_type("verifier"), "who": _practitioner_reference(note, each)} for each in _signers(note)
    ]
    receipts = [
        {
            "identifier": {"system": RECEIPT, "value": job.receipt.output_sha256},
            "display": f"Output of {job.stage}: job {job.id}, ledger entry {job.ledger_seq}",
        }
        for job in (each.job for each in note.outputs)
        if job.receipt
    ]
    resource = {
        "resourceType": "Provenance",
        "meta": {
            "profile": [f"{_AI_GUIDE_URL}/StructureDefinition/AI-Provenance"],
            "tag": [{"system": NOTE, "code": note.version.id}],
        },
        "target": [{"reference": _full_url("DocumentReference", note.version.id)}],
        "recorded": _instant(max([note.date, *(each.at for each in note.signatures)])),
        "reason": [{"coding": [_AI_ASSERTED]}],
        "agent": agents,
        "entity": [{"role": "source", "what": each} for each in receipts],
    }
    return _entry(resource, note.version.id, "PUT", f"_tag={search_token(NOTE, note.version.id)}")


def _practitioner(person: str, name: str) -> Json:
    identifier = [{"system": PERSON, "value": person}]
    resource = {"resourceType": "Practitioner", "identifier": identifier, "name": [{"text": one_line(name)}]}
    return _entry(resource, person, "POST", f"identifier={search_token(PERSON, person)}")


def _device(release: ReleasePin | None) -> Json:
    key = _release_key(release)
    kind = {
        "url": f"{_AI_GUIDE_URL}/StructureDefinition/aitransparency.AIKind",
        "valueCodeableConcept": _LANGUAGE_MODEL,
    }
    resource = {
        "resourceType": "Device",
        "meta": {"profile": [f"{_AI_GUIDE_URL}/StructureDefinition/AI-Device"]},
        "extension": [kind],
        "identifier": [{"system": RELEASE, "value": key}],
        "deviceName": [{"name": _device_reference(release)["display"], "type": "user-friendly-name"}],
        "type": _AI,
        "version": release and [{"value": release.name}],
    }
    return _entry(resource, key, "POST", f"identifier={search_token(RELEASE, key)}")


def _entry(resource: Json, key: str, method: Literal["PUT", "POST"], search: str) -> Json:
    """Builds a conditional Bundle entry.

    A POST does not change an existing resource, so the server keeps its own details of a person.
    """
    kind = resource["resourceType"]
    request = {"url": f"{kind}?{search}"} if method == "PUT" else {"url": kind, "ifNoneExist": search}
    return {
        "fullUrl": _full_url(kind, key),
        "resource": _without_empty(resource),
        "request": {"method": method, **request},
    }


def _full_url(kind: str, key: str) -> str:
    return f"urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, f'urn:workup:{kind}:{key}')}"


def _signers(note: Note) -> Iterable[str]:
    return dict.fromkeys(each.by for each in note.signatures)


def _authors(note: Note) -> Iterable[str]:
    return dict.fromkeys([*_signers(note), *(each.job.amended_by for each in note.outputs if each.job.amended_by)])


def _releases(note: Note) -> Iterable[ReleasePin | None]:
    """Returns the releases that wrote the note's outputs."""
    return {_release_key(each.job.pin): each.job.pin for each in note.outputs}.values()


def _release_key(release: ReleasePin | None) -> str:
    """Work that was imported may have no release."""
    return release.sha256 if release else "unknown"


def _practitioner_reference(note: Note, person: str) -> Json:
    return {"reference": _full_url("Practitioner", person), "display": one_line(note.names[person])}


def _device_reference(release: ReleasePin | None) -> Json:
    name = f"Workup, release {release.name}" if release else "Workup"
    return {"reference": _full_url("Device", _release_key(release)), "display": name}


def _participant_type(code: str) -> Json:
    return {"coding": [{"system": f"{_HL7}/provenance-participant-type", "code": code}]}


def _instant(at: datetime) -> str:
    return at.isoformat(timespec="milliseconds")


def _without_empty(fields: Mapping[str, Any]) -> Json:
    """FHIR allows no null or empty element."""
    return {name: value for name, value in fields.items() if value}
