"""What the dataset holds, and what a release records of it."""

import json

import pytest

from tests.support.played import Played, stage_file
from workup.db import blobs
from workup.errors import WorkupError
from workup.releases import catalog, changes
from workup.stages import Definition

VISIT = """
chain = ["hpi", "pe"]
chains.visit = ["ask", "hpi"]
chains.late = ["pe", "ask"]
[stages.ask]
schema = { type = "object", properties = { question = { type = "string" } } }
interview = { max_turns = 1 }
[stages.hpi]
[stages.pe]
"""


@pytest.fixture
def played(store, monkeypatch):
    return Played(store, monkeypatch).install(first=stage_file(VISIT))


def rows(played, query=""):
    return played.call("ito", "GET", f"dataset?{query}")["items"]


def amend(played, workup, stage, who="ito", turn=None, **output):
    played.act(who, "amend", workup, stage=stage, turn=turn, json=output, seen=played.seen(workup))
    return played.run(workup, question="Since when?")


def interviewed(played, chain):
    played.run(workup := played.submit(chain=chain), question="Since when?")
    played.act("ward", "turns", workup, turn=1, text="Monday.")
    return played.run(workup)


def test_an_amendment_is_in_it_once_it_is_signed_with_what_the_model_wrote(played):
    models = played.run(played.submit(group="bed-1"))
    amend(played, models, "hpi", said="first")
    amend(played, models, "hpi", said="second")
    assert rows(played) == []
    (unsigned,) = rows(played, "include_unsigned=true")
    assert (unsigned["signed"], unsigned["reviewer"]) == (False, "ito")

    played.sign(models, "roy")
    history, examination = rows(played)
    assert history["completion"] == [{"role": "assistant", "content": '{"said": "second"}'}]
    assert history["model_output"] == models["jobs"][0]["result"]["text"]
    assert [history[key] for key in ("signed", "amended", "reviewer", "group")] == [True, True, "roy", "bed-1"]
    assert [message["role"] for message in history["prompt"]] == ["user"] and "images" not in history
    assert examination["completion"][0]["content"] == examination["model_output"]

    amend(played, models, "pe", said="third")
    assert [each["stage"] for each in rows(played)] == ["hpi"]


def test_a_corrected_question_is_signed_only_by_a_signature_that_came_after_it(played):
    def questions(query=""):
        found = rows(played, f"stage=ask&{query}")
        return [(json.loads(each["completion"][0]["content"])["question"], each["reviewer"]) for each in found]

    played.sign(workup := interviewed(played, "visit"))
    assert questions() == [("Since when?", "ito")]
    amend(played, workup, "ask", turn=1, question="When did it begin?")
    assert questions() == [] and questions("include_unsigned=true") == [("When did it begin?", "ito")]
    played.sign(workup, "roy")
    assert questions() == [("When did it begin?", "roy")]
    assert "Since when?" in rows(played, "stage=ask")[0]["model_output"]
    amend(played, workup, "ask", turn=1, question="How long?")
    assert questions() == []


def test_a_corrected_question_leaves_with_the_output_that_it_was_asked_after(played):
    amend(played, workup := interviewed(played, "late"), "ask", turn=1, question="When did it begin?")
    played.sign(workup)
    assert len(rows(played, "stage=ask")) == 1
    amend(played, workup, "pe", said="Another.")
    assert rows(played, "stage=ask&include_unsigned=true") == []


def trained(played, lineage):
    files = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"0", "workup_lineage.json": lineage.encode()}
    with played.db.write() as tx:
        hashes = {name: blobs.put(tx, content) for name, content in files.items()}
    adapter = {"files": {name: {"sha256": sha256, "pieces": [sha256]} for name, sha256 in hashes.items()}}
    return Definition(chain=["hpi"], stages={"hpi": {"adapter": "folder"}}, adapters={"hpi": adapter})


def add(played, name, *jobs):
    definition = trained(played, json.dumps({"jobs": jobs}))
    with played.db.write() as tx:
        changes.accept(tx, changes.add(tx, name, definition, "ada"), [])
        return catalog.read(tx).find(name)


def test_an_erasure_names_the_releases_that_learned_from_its_text_even_when_retired(played):
    one, two, other = (played.run(played.submit(group=group)) for group in ("one", "two", "other"))
    first, second = one["jobs"][0]["id"], two["jobs"][1]["id"]
    assert add(played, "v2", first).warnings == []
    add(played, "v3", first, second, "of-another-server")
    assert played.call("ward", "GET", "releases/v3")["trained_on"] == {"hpi": 3}
    assert played.call("ito", "GET", "releases/v2/lineage") == {"jobs": {"hpi": [first]}}
    played.call("ada", "POST", "releases/v2/retire")

    for _ in "once", "again":
        erased = played.call("ward", "DELETE", "groups/one")
        assert erased["trained_releases"] == ["v2", "v3"] and "v3 was trained on this text" in erased["remains"][-1]
    # The examination's prompt holds the history.
    assert played.call("ward", "DELETE", f"jobs/{two['jobs'][0]['id']}")["trained_releases"] == ["v3"]
    assert played.call("ward", "DELETE", f"workups/{two['id']}")["trained_releases"] == ["v3"]
    assert played.call("ward", "DELETE", f"workups/{other['id']}")["trained_releases"] == []
    assert "trained on 1 erased job." in add(played, "from-an-old-export", second).warnings[0]


def test_a_release_with_a_broken_lineage_is_not_added(played):
    definition = trained(played, '{"jobs": [1]}')
    with pytest.raises(WorkupError, match=r"lineage\.json of the hpi adapter: jobs\.0"), played.db.write() as tx:
        changes.add(tx, "v2", definition, "ada")
    assert played.call("ada", "GET", "releases/v2")["code"] == "release_not_found"
