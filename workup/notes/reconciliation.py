"""After a restore, the FHIR server may have documents that were signed after the backup. This reconciles the two."""

import re
from datetime import datetime

from workup.notes.fhir import NOTE, Json
from workup.workflows.deliveries import DeliveryFailure


def reconcile(entries: list[Json], on_server: list[Json], is_rejected: bool) -> list[Json]:
    """Adds entries to a transaction, so that none of the work-up's other documents stays current on the server.

    Raises `DeliveryFailure` if the transaction would undo a later signature or a rejection.
    """
    ours = {_id_of(each["resource"]): each["resource"] for each in entries if "masterIdentifier" in each["resource"]}
    theirs = [each for each in on_server if _id_of(each) and each.get("docStatus") != "preliminary"]
    if not is_rejected and any(_is_later(each, entries[0]["resource"]) for each in theirs):
        raise DeliveryFailure("conflict", is_final=True)
    unknown = [each for each in theirs if _id_of(each) not in ours and each.get("status") == "current"]
    if not is_rejected and unknown:
        targets = ({"reference": _address(each), "identifier": each["masterIdentifier"]} for each in unknown)
        entries[0]["resource"].setdefault("relatesTo", []).extend({"code": "replaces", "target": t} for t in targets)
    change = (
        {"status": "entered-in-error", "docStatus": "entered-in-error"} if is_rejected else {"status": "superseded"}
    )
    return entries + [
        {"resource": each | change, "request": {"method": "PUT", "url": _address(each)}} for each in unknown
    ]


def _is_later(theirs: Json, ours: Json) -> bool:
    if _id_of(theirs) == _id_of(ours):
        return theirs.get("status") != "current" or len(theirs.get("author", ())) > len(ours["author"])
    is_newer = datetime.fromisoformat(theirs["date"]) > datetime.fromisoformat(ours["date"])
    return is_newer or theirs.get("status") == "entered-in-error"


def _id_of(document: Json) -> str | None:
    identifier = document.get("masterIdentifier", {})
    return identifier.get("value") if identifier.get("system") == NOTE else None


def _address(document: Json) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,63}", document.get("id", "")):
        raise DeliveryFailure("bad_response")
    return f"DocumentReference/{document['id']}"
