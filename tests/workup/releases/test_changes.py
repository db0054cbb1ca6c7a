"""What a worker's start and an admin's commands do to the catalog."""

import pytest

from workup.db import blobs
from workup.errors import WorkupError
from workup.lifecycle import retention
from workup.releases import catalog, changes
from workup.releases.catalog import FIRST_ID, LoadVerdict
from workup.stages import ReleaseDefinition


def stored_definition(store, weights):
    """Returns a release definition with these weights, after storing its files."""
    with store.db.write() as tx:
        files = {"adapter_config.json": blobs.put(tx, b"{}"), "adapter_model.safetensors": blobs.put(tx, weights)}
    adapter = {"files": {name: {"sha256": sha256, "pieces": [sha256]} for name, sha256 in files.items()}}
    return ReleaseDefinition(chain=["hpi"], stages={"hpi": {"adapter": "folder"}}, adapters={"hpi": adapter})


def start_worker_with(store, weights):
    store.change(changes.register, definition := stored_definition(store, weights))
    return definition


def default_hash(store):
    return store.query(catalog.read).pin(None).sha256


def history(store):
    return [(each.action, each.release, each.by) for each in store.query(catalog.history)]


def test_work_that_is_accepted_before_any_worker_gets_the_id_of_the_first_stage_file(store):
    assert store.query(catalog.id_for_new_work, None) == FIRST_ID
    first, second = start_worker_with(store, b"first"), start_worker_with(store, b"second")
    by_id = {each.id: each.sha256 for each in store.query(catalog.read).records.values()}
    assert by_id[FIRST_ID] == first.sha256 and by_id[store.query(catalog.id_for_new_work, None)] == second.sha256


def test_to_use_initial_keeps_it_the_default_at_later_starts(store):
    first = start_worker_with(store, b"first")
    for _ in range(2):
        store.change(changes.use, "initial", "ada")
    start_worker_with(store, b"second")
    assert default_hash(store) == first.sha256
    assert history(store) == [("add", "initial", "ada"), ("use", "initial", "ada")]


def test_a_refused_release_chooses_no_default_even_when_it_is_retired(store):
    start_worker_with(store, b"first")
    store.change(
        changes.refuse, store.change(changes.add, "bad", stored_definition(store, b"bad"), "ada"), "It does not fit."
    )
    store.change(changes.retire, "bad", "ada")
    assert start_worker_with(store, b"second").sha256 == default_hash(store) and not history(store)


def test_an_earlier_stage_file_that_was_retired_loses_its_files_and_comes_back_with_a_start(store):
    first, second = start_worker_with(store, b"first"), start_worker_with(store, b"second")
    store.change(changes.retire, f"initial-{first.sha256[:12]}", "ada")
    retention.expire(store.db)
    assert set(store.query(blobs.missing, first.pieces | second.pieces)) == first.pieces - second.pieces

    start_worker_with(store, b"first")
    retention.expire(store.db)
    found = store.query(catalog.read).ready("initial")
    assert (found.id, found.sha256, store.query(blobs.missing, first.pieces)) == (FIRST_ID, first.sha256, [])


@pytest.mark.parametrize("name", ["initial", "initial-0123456789ab"])
def test_an_admin_cannot_add_under_a_name_that_is_reserved_for_stage_files(site, name):
    with pytest.raises(WorkupError, match="is reserved for"):
        site.prepare().change(changes.add, name, stored_definition(site, b"added"), "ada")


def test_a_starting_worker_drops_old_verdicts_except_on_a_release_that_is_loading(store):
    start_worker_with(store, b"first")
    loading = store.change(changes.add, "v2", stored_definition(store, b"added"), "ada")
    for worker in "same name", "gone":
        store.change(catalog.set_verdict, FIRST_ID, worker, LoadVerdict(error="It does not fit."))
        store.change(catalog.set_verdict, loading.id, worker, LoadVerdict(pending=True))
    store.change(catalog.drop_old_verdicts, "same name")
    assert [len(store.query(catalog.verdicts, each)) for each in (FIRST_ID, loading.id)] == [0, 2]
