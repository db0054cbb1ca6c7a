"""Whatever is done to an export, the verifier names the first entry that it was done to."""

import json
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support import DATA
from workup.audit import entries, make_head, verify
from workup.types import hash_structure, hash_text

KEY, OTHER_KEY = (Ed25519PrivateKey.from_private_bytes(bytes([number] * 32)) for number in (1, 2))
PUBLIC = KEY.public_key().public_bytes_raw().hex()
COUNT = 12
places = st.integers(0, COUNT - 1)


def export(owners, key=KEY):
    link, lines = entries.GENESIS, []
    for owner in owners:
        line, link = entries.append(link, datetime(2026, 1, 1, tzinfo=UTC), {"kind": "job", "owner": owner})
        lines.append(line)
    return [*lines, make_head(link, key).model_dump_json()]


OWNERS = [f"owner {number}" for number in range(COUNT)]
LINES = export(OWNERS)


def first_bad(lines):
    verdict = verify(lines, PUBLIC)
    assert not verdict.ok
    return verdict.first_bad_entry


def test_a_whole_export_verifies_however_its_json_is_spaced():
    assert verify(LINES, PUBLIC).entries == COUNT
    assert verify([json.dumps(json.loads(line)) + "\r\n" for line in LINES] + [""], PUBLIC).ok
    assert verify(export([]), PUBLIC).ok


@given(places, st.integers(0, 10_000), st.characters(codec="utf-8"))
def test_a_changed_character(place, position, character):
    line, position = LINES[place], position % len(LINES[place])
    changed = line[:position] + character + line[position + 1 :]
    assume(changed != line)
    assert first_bad([*LINES[:place], changed, *LINES[place + 1 :]]) == place + 1


@given(places)
def test_a_changed_entry_with_its_own_hash_made_good(place):
    forged = export([*OWNERS[:place], "someone else"])[place]
    assert first_bad([*LINES[:place], forged, *LINES[place + 1 :]]) == place + 1


@given(places, st.integers(1, COUNT))
def test_dropped_entries_and_those_cut_from_the_end(place, count):
    assert first_bad(LINES[:place] + LINES[min(place + count, COUNT) :]) == place + 1
    assert first_bad(LINES[:place]) == place + 1


@given(st.permutations(LINES[:-1]))
def test_reordered_entries(shuffled):
    assume(shuffled != LINES[:-1])
    assert first_bad([*shuffled, LINES[-1]]) == 1 + next(n for n in range(COUNT) if shuffled[n] != LINES[n])


@given(places)
def test_a_doubled_entry(place):
    assert first_bad([*LINES[: place + 1], *LINES[place:]]) == place + 2


def test_a_key_given_twice_is_a_change():
    assert first_bad(['{"owner":"someone else",' + LINES[0][1:], *LINES[1:]]) == 1


@given(places)
def test_a_rewrite_needs_the_key_and_a_known_head_catches_even_that(place):
    rewritten = [*OWNERS[:place], "someone else", *OWNERS[place + 1 :]]
    assert not verify(export(rewritten, OTHER_KEY), PUBLIC).ok
    assert "public key" in verify(export(rewritten, OTHER_KEY)).unproven[0]

    known = verify(LINES).head
    assert "known head" in verify(export(rewritten), PUBLIC).unproven[0]
    assert not verify(export(rewritten), PUBLIC, known).ok
    assert verify(export(OWNERS[:place]), PUBLIC, known).first_bad_entry == place + 1
    assert verify(LINES, PUBLIC, known).unproven == []


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_structures_are_hashed_in_their_rfc_8785_form(name):
    vectors = DATA / "jcs"
    if not vectors.is_dir():
        pytest.skip("the RFC 8785 vectors are not beside this checkout")
    given, canonical = ((vectors / part / f"{name}.json").read_text("utf-8") for part in ("input", "output"))
    assert hash_structure(json.loads(given)) == hash_text(canonical)
