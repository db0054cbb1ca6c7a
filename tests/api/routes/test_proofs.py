"""Evidence that verifies with the public key alone, and heads that extend one another."""

import copy
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support.played import DAY_MS, Played, definition
from workup.audit import Consistency, Evidence, Head, ledger, verify_consistency, verify_evidence
from workup.cli import app

PATIENT = {"id": "4711", "system": "urn:oid:1.2.3", "name": "Test Patient"}


@pytest.fixture
def played(store, monkeypatch):
    return Played(store, monkeypatch).install(first=definition("ab", a='"always"'))


def signed(played, **options):
    played.run(workup := played.submit(**options))
    played.act("ito", "amend", workup, stage="a", json={"corrected": True})
    played.sign(workup)
    played.run(workup)
    return played.sign(workup, "roy")


def evidence(played, of, kind="workups"):
    return played.call("ward", "GET", f"{kind}/{of['id']}/evidence")


def head(played):
    return Head(**played.call("ward", "GET", "ledger/head"))


def verdict(played, found):
    return verify_evidence(Evidence(**found), public_key=head(played).public_key)


def pad(played, count):
    with played.db.write() as tx:
        for _ in range(count):
            ledger.append(tx, {"kind": "erasure", "job_id": "another", "owner": "another", "by": "another"})


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def test_evidence_stands_alone_names_nobody_else_and_fails_after_any_change(played):
    other = signed(played, who="ada", group="other-group")
    pad(played, 130)
    found = evidence(played, signed(played, patient=PATIENT))
    passed = verdict(played, found)
    assert passed.ok and passed.unproven == [f"That nothing was amended or rejected after {passed.head.time}."]
    assert [each.split()[1] for each in passed.people] == ["The", "ito", "ito", "The", "roy"]
    assert (found["jobs"][-1]["request"]["patient"], found["jobs"][-1]["entry"]["release"]) == (PATIENT, "first")
    others = [other["id"], "other-group", "another", *(job["id"] for job in other["jobs"])]
    assert not [each for each in others if each in json.dumps(found)]

    key = passed.head.public_key
    for (*path, last), value in leaves(found):
        if isinstance(value, str) and (*path, last) not in [("kind",), ("head", "kind")]:
            changed = holder = copy.deepcopy(found)
            for step in path:
                holder = holder[step]
            holder[last] = value[:-1] + ("1" if value.endswith("0") else "0")
            assert not verify_evidence(Evidence(**changed), public_key=key).ok, (path, last)
    for place in range(len(found["jobs"])):
        assert not verdict(played, found | {"jobs": found["jobs"][:place] + found["jobs"][place + 1 :]}).ok
    assert not verify_evidence(Evidence(**found), public_key="1" * 64).ok


def test_it_tells_of_a_rejection_an_amendment_and_text_that_has_gone(played):
    workup = played.run(played.submit())
    played.act("ito", "amend", workup, stage="a", json={"corrected": True})
    replaced = evidence(played, workup["jobs"][0], "jobs")
    assert "the ledger has an amendment of it" in verdict(played, replaced).unproven[-1]
    assert not verdict(played, replaced | {"superseded": []}).ok
    played.act("roy", "reject", workup, reason="Wrong bed.")
    assert "roy rejected" in verdict(played, evidence(played, workup)).people[-1]

    played.pass_time(31 * DAY_MS)
    expired = evidence(played, workup)
    assert expired["jobs"][1]["opening"]["receipt"] == workup["jobs"][0]["receipt"]
    played.call("ward", "DELETE", f"workups/{workup['id']}")
    erased = evidence(played, workup)
    assert [job["opening"] for job in erased["jobs"]] == [None] * 3
    for each in (expired, erased):
        assert verdict(played, each).ok and "does not hold" in verdict(played, each).unproven[-1]
    erased["jobs"][0]["output"] = "Invented."
    assert not verdict(played, erased).ok


def test_a_later_head_extends_an_earlier_one_unless_the_ledger_was_rewritten(played):
    def extends(earlier):
        later = Consistency(**played.call("ward", "GET", f"ledger/consistency?count={earlier.count}"))
        return verify_consistency(earlier, later, earlier.public_key).ok

    heads = []
    for count in (0, 1, 61, 70):
        pad(played, count)
        heads.append(head(played))
    assert all(map(extends, heads))

    # The key's holder starts again.
    played.now += 1
    played.install(first=definition("ab"))
    for file in played.db.settings.data_dir.glob("signed-*"):
        file.unlink()
    pad(played, 100)
    assert not any(map(extends, heads))


@pytest.mark.parametrize("change", ["UPDATE wu_tree SET hash = :zeros", "DELETE FROM wu_ledger WHERE seq = 130"])
def test_no_root_is_signed_that_rests_on_a_changed_tree(played, change):
    pad(played, 130)
    head(played)
    pad(played, 1)
    with played.db.write() as tx:
        tx.run(change, zeros=bytes(32))
    assert played.call("ward", "GET", "ledger/head")["code"] == "ledger_broken"


def test_an_api_that_lost_its_disk_goes_on_from_the_head_in_the_database(played, monkeypatch):
    pad(played, 1_000)
    signer = played.http.application.extensions["workup"].signer
    signer.sign_backlog()
    pad(played, 3)
    expected = head(played).checkpoint
    for file in played.db.settings.data_dir.glob("signed-*"):
        file.unlink()
    read, lines = [], ledger.lines
    monkeypatch.setattr(ledger, "lines", lambda *given: [read.append(each) or each for each in lines(*given)])
    assert head(played).checkpoint == expected and len(read) < 10


def test_the_command_needs_only_the_file_and_the_key(played):
    found = evidence(played, signed(played))
    Path("evidence.json").write_text(json.dumps(found))
    command = ["verify", "evidence.json", "--public-key", head(played).public_key]
    done = CliRunner().invoke(app, command)
    assert (done.exit_code, "3 jobs and 2 signatures" in done.stdout) == (0, True), done.output
    Path("evidence.json").write_text(json.dumps(found).replace('"roy"', '"ito"'))
    done = CliRunner().invoke(app, command)
    assert (done.exit_code, done.stdout.startswith("FAILED")) == (1, True)
