"""Evidence that verifies with the public key alone, and heads that extend one another."""

import copy
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support.simulated import DAY_MS, SimulatedSite, definition
from workup.audit import Consistency, Evidence, Head, ledger, verify_consistency, verify_evidence
from workup.cli import app

PATIENT = {"id": "4711", "system": "urn:oid:1.2.3", "name": "Test Patient"}


@pytest.fixture
def simulated(store, monkeypatch):
    return SimulatedSite(store, monkeypatch).install(first=definition("ab", a='"always"'))


def signed(simulated, **options):
    simulated.run(workup := simulated.submit(**options))
    simulated.act("ito", "amend", workup, stage="a", json={"corrected": True})
    simulated.sign(workup)
    simulated.run(workup)
    return simulated.sign(workup, "roy")


def evidence(simulated, of, kind="workups"):
    return simulated.call("ward", "GET", f"{kind}/{of['id']}/evidence")


def head(simulated):
    return Head(**simulated.call("ward", "GET", "ledger/head"))


def verdict(simulated, found):
    return verify_evidence(Evidence(**found), public_key=head(simulated).public_key)


def pad(simulated, count):
    with simulated.db.write() as tx:
        for _ in range(count):
            ledger.append(tx, {"kind": "erasure", "job_id": "another", "owner": "another", "by": "another"})


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def test_evidence_stands_alone_names_nobody_else_and_fails_after_any_change(simulated):
    other = signed(simulated, who="ada", group="other-group")
    pad(simulated, 130)
    found = evidence(simulated, signed(simulated, patient=PATIENT))
    passed = verdict(simulated, found)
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
        assert not verdict(simulated, found | {"jobs": found["jobs"][:place] + found["jobs"][place + 1 :]}).ok
    assert not verify_evidence(Evidence(**found), public_key="1" * 64).ok


def test_it_tells_of_a_rejection_an_amendment_and_text_that_has_gone(simulated):
    workup = simulated.run(simulated.submit())
    simulated.act("ito", "amend", workup, stage="a", json={"corrected": True})
    replaced = evidence(simulated, workup["jobs"][0], "jobs")
    assert "the ledger has an amendment of it" in verdict(simulated, replaced).unproven[-1]
    assert not verdict(simulated, replaced | {"superseded": []}).ok
    simulated.act("roy", "reject", workup, reason="Wrong bed.")
    assert "roy rejected" in verdict(simulated, evidence(simulated, workup)).people[-1]

    simulated.advance_clock(31 * DAY_MS)
    expired = evidence(simulated, workup)
    assert expired["jobs"][1]["opening"]["receipt"] == workup["jobs"][0]["receipt"]
    simulated.call("ward", "DELETE", f"workups/{workup['id']}")
    erased = evidence(simulated, workup)
    assert [job["opening"] for job in erased["jobs"]] == [None] * 3
    for each in (expired, erased):
        assert verdict(simulated, each).ok and "does not hold" in verdict(simulated, each).unproven[-1]
    erased["jobs"][0]["output"] = "Invented."
    assert not verdict(simulated, erased).ok


def test_a_later_head_extends_an_earlier_one_unless_the_ledger_was_rewritten(simulated):
    def extends(earlier):
        later = Consistency(**simulated.call("ward", "GET", f"ledger/consistency?count={earlier.count}"))
        return verify_consistency(earlier, later, earlier.public_key).ok

    heads = []
    for count in (0, 1, 61, 70):
        pad(simulated, count)
        heads.append(head(simulated))
    assert all(map(extends, heads))

    # The key's holder starts again.
    simulated.now += 1
    simulated.install(first=definition("ab"))
    for file in simulated.db.settings.data_dir.glob("signed-*"):
        file.unlink()
    pad(simulated, 100)
    assert not any(map(extends, heads))


@pytest.mark.parametrize("change", ["UPDATE wu_tree SET hash = :zeros", "DELETE FROM wu_ledger WHERE seq = 130"])
def test_no_root_is_signed_that_rests_on_a_changed_tree(simulated, change):
    pad(simulated, 130)
    head(simulated)
    pad(simulated, 1)
    with simulated.db.write() as tx:
        tx.run(change, zeros=bytes(32))
    assert simulated.call("ward", "GET", "ledger/head")["code"] == "ledger_broken"


def test_an_api_that_lost_its_disk_goes_on_from_the_head_in_the_database(simulated, monkeypatch):
    pad(simulated, 1_000)
    signer = simulated.http.application.extensions["workup"].signer
    signer.sign_backlog()
    pad(simulated, 3)
    expected = head(simulated).checkpoint
    for file in simulated.db.settings.data_dir.glob("signed-*"):
        file.unlink()
    read, lines = [], ledger.lines
    monkeypatch.setattr(ledger, "lines", lambda *given: [read.append(each) or each for each in lines(*given)])
    assert head(simulated).checkpoint == expected and len(read) < 10


def test_the_command_needs_only_the_file_and_the_key(simulated):
    found = evidence(simulated, signed(simulated))
    Path("evidence.json").write_text(json.dumps(found))
    command = ["verify", "evidence.json", "--public-key", head(simulated).public_key]
    done = CliRunner().invoke(app, command)
    assert (done.exit_code, "3 jobs and 2 signatures" in done.stdout) == (0, True), done.output
    Path("evidence.json").write_text(json.dumps(found).replace('"roy"', '"ito"'))
    done = CliRunner().invoke(app, command)
    assert (done.exit_code, done.stdout.startswith("FAILED")) == (1, True)
