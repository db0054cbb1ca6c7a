"""Keys and people, for an admin."""

import structlog
from pydantic import Field

from workup.accounts import keys, people, sessions, shown_names
from workup.db import Transaction
from workup.errors import WorkupError
from workup.maintenance import journal
from workup.types import Key, KeyRequest, Keys, NewKey, People, Person
from workup_api.auth import caller
from workup_api.http import Query, Router
from workup_api.services import service

log = structlog.get_logger()
router = Router("Keys and people")

_NOT_STORED = {
    "environment": "This key is not in the database. Remove it from the API's environment, and restart the API.",
    "local": "This is the data folder's own key. `workup keys local --replace` puts a new one in its place.",
}


class Revocation(Query):
    id: str | None = Field(None, max_length=64, description="Only the key with this id, if several have the name.")


@router.route("GET", "/v1/keys", access="admin")
def list_keys() -> Keys:
    """List the keys, oldest first, with those that were revoked and those that are not in the database."""
    with service().db.read() as tx:
        return _shown(tx, _every(tx))


@router.route("POST", "/v1/keys", access="admin")
def add_key(body: KeyRequest) -> NewKey:
    """Add a key, which works at once. Only its hash is stored, so this answer is the only place that has it."""
    with service().db.write() as tx:
        return keys.add(tx, body, caller().name)


@router.route("POST", "/v1/keys/<key_name>/revoke", access="admin")
def revoke_keys(key_name: str, query: Revocation) -> Keys:
    """Revoke a name's keys at once, which ends their streams. The answer has every key of that name as it now is."""
    with service().db.write() as tx:
        chosen = [key for key in _every(tx) if key.name == key_name and query.id in (None, key.id)]
        if not chosen:
            raise WorkupError("not_found", f"There is no key with this name{' and id' * bool(query.id)}.")
        if not (stored := [key.id for key in chosen if key.id]):
            raise WorkupError("key_not_stored", _NOT_STORED[chosen[0].source])
        revoked = keys.revoke(tx, stored, caller().name)
        answer = _shown(tx, [key for key in _every(tx) if key.name == key_name])
    try:
        journal.add(service().settings, dict.fromkeys(revoked, caller().name), journal.REVOCATIONS)
    except OSError as error:
        # The ledger has them too.
        log.warning("revocations_not_journalled", cause=error.strerror)
    return answer


@router.route("GET", "/v1/people", access="auditor")
def list_people() -> People:
    """List those who have used single sign-on, by name."""
    with service().db.read() as tx:
        return People(items=people.every(tx))


@router.route("POST", "/v1/people/<identity>/sign-out", access="admin")
def sign_person_out(identity: str) -> Person:
    """End all of a person's sessions. To keep them from signing in again, remove their groups at the provider."""
    with service().db.write() as tx:
        for person in people.every(tx):
            if person.identity == identity:
                sessions.end_all(tx, identity, caller().name)
                return person.model_copy(update={"sessions": 0})
    raise WorkupError("not_found", "Nobody with this identity has used single sign-on.")


def _every(tx: Transaction) -> list[Key]:
    return service().authenticator.configured_keys + keys.every(tx)


def _shown(tx: Transaction, found: list[Key]) -> Keys:
    return Keys(items=found, names=shown_names(tx, (by for key in found for by in (key.created_by, key.revoked_by))))
