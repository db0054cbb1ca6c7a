"""Keys and people, for an admin."""

import structlog
from pydantic import Field

from workup.accounts import display_names, keys, people, sessions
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


class RevokeQuery(Query):
    id: str | None = Field(None, max_length=64, description="Only the key with this id, if several have the name.")


@router.route("GET", "/v1/keys", access="admin")
def list_keys() -> Keys:
    """List the API keys, oldest first.

    The list includes revoked keys, and keys from the environment or the data folder. It never includes a key's secret.
    """
    with service().db.read() as tx:
        return _keys_response(tx, _all_keys(tx))


@router.route("POST", "/v1/keys", access="admin")
def add_key(body: KeyRequest) -> NewKey:
    """Add an API key.

    The key works at once. Only its hash is stored, so copy `key` from this response: it cannot be shown again.
    """
    with service().db.write() as tx:
        return keys.add(tx, body, caller().name)


@router.route("POST", "/v1/keys/<key_name>/revoke", access="admin")
def revoke_keys(key_name: str, query: RevokeQuery) -> Keys:
    """Revoke the keys with this name.

    They stop working at once, and their open streams end. The response lists every key with this name. A key from the
    environment or the data folder cannot be revoked here, and gives the error `key_not_stored`.
    """
    with service().db.write() as tx:
        chosen = [key for key in _all_keys(tx) if key.name == key_name and query.id in (None, key.id)]
        if not chosen:
            raise WorkupError("not_found", f"There is no key with this name{' and id' * bool(query.id)}.")
        if not (stored := [key.id for key in chosen if key.id]):
            raise WorkupError("key_not_stored", _NOT_STORED[chosen[0].source])
        revoked = keys.revoke(tx, stored, caller().name)
        answer = _keys_response(tx, [key for key in _all_keys(tx) if key.name == key_name])
    try:
        journal.add(service().settings, dict.fromkeys(revoked, caller().name), journal.REVOCATIONS)
    except OSError as error:
        # The ledger also records the revocations.
        log.warning("revocations_not_journalled", cause=error.strerror)
    return answer


@router.route("GET", "/v1/people", access="auditor")
def list_people() -> People:
    """List the people who have used single sign-on, sorted by name."""
    with service().db.read() as tx:
        return People(items=people.list_all(tx))


@router.route("POST", "/v1/people/<identity>/sign-out", access="admin")
def sign_person_out(identity: str) -> Person:
    """End all of a person's sessions. To keep them from signing in again, remove their groups at the provider."""
    with service().db.write() as tx:
        for person in people.list_all(tx):
            if person.identity == identity:
                sessions.end_all(tx, identity, caller().name)
                return person.model_copy(update={"sessions": 0})
    raise WorkupError("not_found", "Nobody with this identity has used single sign-on.")


def _all_keys(tx: Transaction) -> list[Key]:
    return service().authenticator.configured_keys + keys.list_all(tx)


def _keys_response(tx: Transaction, found: list[Key]) -> Keys:
    return Keys(items=found, names=display_names(tx, (by for key in found for by in (key.created_by, key.revoked_by))))
