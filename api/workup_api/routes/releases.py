"""Releases: add, list, use and retire."""

import hashlib
import re

from flask import Response

from workup.accounts import display_names
from workup.db import blobs
from workup.errors import WorkupError
from workup.releases import catalog, changes, lineage
from workup.stages import NewRelease, ReleaseDefinition
from workup.types import PieceHashes, Release, ReleaseLineage, Releases, limits
from workup_api.auth import caller
from workup_api.http import Router, validation
from workup_api.services import service

router = Router("Releases")


@router.route("GET", "/v1/releases")
def list_releases() -> Releases:
    """List the releases, with the default release and the history of changes.

    A release is a named, unchangeable set of stages and adapters.
    """
    with service().db.read() as tx:
        known, history = catalog.read(tx), catalog.history(tx)
        releases = [each.shown for each in known.records.values()]
        names = display_names(tx, [*(each.created_by for each in releases), *(each.by for each in history)])
    return Releases(default=known.default, releases=releases, history=history, names=names)


@router.route(
    "POST",
    "/v1/releases",
    access="admin",
    body_limit_factor=limits.RELEASE_BODIES,
    value_limit_factor=limits.RELEASE_BODIES,
)
def add_release(body: NewRelease) -> Release:
    """Add a release.

    First upload its adapters' files in pieces, with `PUT /v1/pieces/{sha256}`. The command `workup release add` does
    both steps. A worker must be ready. The release is `loading` until each worker has loaded or refused it, and adding
    it does not make it the default.
    """
    service().fleet.require_worker()
    with service().db.write() as tx:
        return changes.add(tx, body.name, body.definition, caller().name).shown


@router.route("GET", "/v1/releases/<name>")
def get_release(name: str) -> Release:
    """Get a release, with its state."""
    return service().release_resolver.catalog().find(name).shown


@router.route("GET", "/v1/releases/<name>/definition", access="reviewer", returns=ReleaseDefinition)
def get_release_definition(name: str) -> Response:
    """Get a ready release's definition as it was added.

    It has the stages, and the hashes of the pieces of each adapter's files.
    """
    with service().db.read() as tx:
        definition = catalog.definition(tx, catalog.read(tx).ready(name).pin)
    return Response(definition.model_dump_json(by_alias=True, exclude_defaults=True), content_type="application/json")


@router.route("GET", "/v1/releases/<name>/lineage", access="reviewer")
def get_release_lineage(name: str) -> ReleaseLineage:
    """List the jobs that `workup train` trained a release's adapters on."""
    with service().db.read() as tx:
        return ReleaseLineage(jobs=lineage.jobs_of(tx, catalog.read(tx).find(name).sha256))


@router.route("POST", "/v1/releases/<name>/use", access="admin")
def use_release(name: str) -> Release:
    """Make a ready release the default for new work.

    Work that was already accepted stays on its own release. To roll back, call this with the earlier release.
    """
    with service().db.write() as tx:
        return changes.use(tx, name, caller().name).shown


@router.route("POST", "/v1/releases/<name>/retire", access="admin")
def retire_release(name: str) -> Release:
    """Retire a release, so that it takes no new work.

    Work that it has already accepted still runs, and then its files are deleted.
    """
    with service().db.write() as tx:
        return changes.retire(tx, name, caller().name).shown


@router.route("POST", "/v1/pieces/missing", access="admin")
def find_missing_pieces(body: PieceHashes) -> PieceHashes:
    """Find which pieces have not been uploaded yet.

    A piece is a chunk of an adapter's file, named by its SHA-256.
    """
    with service().db.read() as tx:
        return PieceHashes(sha256=blobs.missing(tx, body.sha256))


@router.route("GET", "/v1/pieces/<sha256>", access="reviewer", media_type="application/octet-stream")
def get_piece(sha256: str) -> Response:
    """Download a piece of an adapter's file."""
    with service().db.read() as tx:
        piece = blobs.get(tx, sha256) if re.fullmatch("[0-9a-f]{64}", sha256) else None
    if piece is None:
        raise WorkupError("not_found", "No piece has this hash. Its release may have been retired.")
    return Response(piece, content_type="application/octet-stream")


@router.route("PUT", "/v1/pieces/<sha256>", access="admin", body_media_type="application/octet-stream")
def put_piece(sha256: str) -> PieceHashes:
    """Upload a piece of an adapter's file.

    The body is the piece's raw bytes, up to 4 MiB. A piece that no release uses is deleted after an hour.
    """
    too_large = validation.BodyTooLarge(limits.PIECE_BYTES)
    if hashlib.sha256(piece := validation.read_body(limits.PIECE_BYTES, too_large)).hexdigest() != sha256:
        raise WorkupError("invalid_request", "The piece does not have the SHA-256 that it was sent under.")
    service().capacity.require()
    with service().db.write() as tx:
        blobs.put(tx, piece)
    return PieceHashes(sha256=[sha256])
