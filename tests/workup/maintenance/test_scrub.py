"""An erasure reaches the files, so that not even the text key gets the text back. If it cannot, the answer says so."""

import random
import re
from pathlib import Path

import pytest

from tests.support.site import Site, wait_until
from tests.support.stored import files_with, submit, succeed
from workup.db import new_id, texts
from workup.jobs import receipts
from workup.lifecycle import erasure
from workup.maintenance import backup, restore, rotation, scrub


@pytest.fixture
def folder(store, request):
    """Where the database's files are."""
    return store.folder / "data" if store.db.is_sqlite else request.getfixturevalue("postgres").folder


def wrapped_keys(site, ids):
    ids = [*ids, *map(receipts.key_id, ids)]
    return set(site.query(lambda tx: tx.column("SELECT wrapped FROM wu_data_keys WHERE id IN :ids", ids=ids)))


def in_files(keys, folder):
    """Returns the wrapped data keys that appear in any file. Each begins with its text key's id."""
    found, (size,) = set(), set(map(len, keys))
    for start in {key[:8] for key in keys}:
        for content in map(Path.read_bytes, files_with(start, folder)):
            found |= {content[at.start() : at.start() + size] for at in re.finditer(re.escape(start), content)}
    return keys & found


def add_texts(site, count):
    """Stores texts in small transactions, so that pages are written, split and written again."""
    ids = [new_id() for _ in range(count)]
    for start in range(0, count, 50):
        with site.db.write(durable=False) as tx:
            for each in ids[start : start + 50]:
                texts.put(tx, each, {"note": "cough"})
    return ids


def test_no_file_has_a_destroyed_key_after_thousands_of_rows_a_restore_and_a_rotation(store, folder):
    db = store.db
    job_id, ids = succeed(db, submit(db)), add_texts(store, 2_000)
    backup.write(db, Path("backup.zip"))
    restore.restore(db, store.broker, Path("backup.zip"))
    ids += add_texts(store, 1_000)
    under_old_key = wrapped_keys(store, ids)
    rotation.rotate(db)
    ids += add_texts(store, 1_000)
    random.Random(1).shuffle(ids)
    destroyed, kept = wrapped_keys(store, [job_id, *ids[:3_000]]), wrapped_keys(store, ids[3_000:])
    assert len(in_files(destroyed, folder)) > 2_900

    store.change(texts.destroy, ids[:3_000])
    erasure.erase(db, [job_id], "ward")
    assert store.query(scrub.pending_seconds) is not None and scrub.residual_copies(db) == []
    wait_until(lambda: scrub.scrub(db))
    assert store.query(scrub.pending_seconds) is None
    assert in_files(destroyed | under_old_key | kept, folder) == kept


def test_the_api_finishes_an_erasure_by_itself(store, folder):
    store.start_api()
    job = store.submit(prompt="cough")
    key = wrapped_keys(store, [job["id"]])
    assert in_files(key, folder)
    assert store.http.delete(f"/v1/jobs/{job['id']}").json()["remains"] == []
    wait_until(lambda: store.query(scrub.pending_seconds) is None)
    assert not in_files(key, folder)


def test_a_long_reader_delays_a_scrub_and_the_answer_then_says_so(store, folder):
    db = store.db
    key = wrapped_keys(store, [job_id := submit(db)])
    with db.read() as reader:
        reader.rows("SELECT * FROM wu_data_keys")
        erasure.erase(db, [job_id], "ward")
        assert not scrub.scrub(db)
        db.clock = lambda: 2**50
        assert "a long reader" in scrub.residual_copies(db)[0]
    wait_until(lambda: scrub.scrub(db))
    assert scrub.residual_copies(db) == [] and not in_files(key, folder)


def test_what_a_managed_postgresql_keeps_is_named(tmp_path, tiny_mistral, postgres):
    postgres.run(f"CREATE USER {(user := 'ward_' + new_id()[:8])}")
    with Site(tmp_path / "site", tiny_mistral, WORKUP_DATABASE_URL=postgres.new_database(user)) as site:
        db = site.prepare().db
        erasure.erase(db, [succeed(db, submit(db))], "ward")
        (sentence,) = scrub.residual_copies(db)
        assert "write-ahead log" in sentence
        wait_until(lambda: scrub.scrub(db))
