"""What the dataset holds, and what a release records of it."""

import json

import pytest

from tests.support.simulated import SimulatedSite, parse_stage_file
from workup.db import blobs
from workup.errors import WorkupError
from workup.releases import catalog, changes
from workup.stages import ReleaseDefinition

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
def simulated(store, monkeypatch):
    return SimulatedSite(store, monkeypatch).install(first=parse_stage_file(VISIT))


def rows(simulated, query=""):
    return simulated.call("ito", "GET", f"dataset?{query}")["items"]


def amend(simulated, workup, stage, who="ito", turn=None, **output):
    simulated.act(who, "amend", workup, stage=stage, turn=turn, json=output, seen=simulated.seen(workup))
    return simulated.run(workup, question="Since when?")


def interviewed(simulated, chain):
    simulated.run(workup := simulated.submit(chain=chain), question="Since when?")
    simulated.act("ward", "turns", workup, turn=1, text="Monday.")
    return simulated.run(workup)


def test_an_amendment_is_in_it_once_it_is_signed_with_what_the_model_wrote(simulated):
    models = simulated.run(simulated.submit(group="bed-1"))
    amend(simulated, models, "hpi", said="first")
    amend(simulated, models, "hpi", said="second")
    assert rows(simulated) == []
    (unsigned,) = rows(simulated, "include_unsigned=true")
    assert (unsigned["signed"], unsigned["reviewer"]) == (False, "ito")

    simulated.sign(models, "roy")
    history, examination = rows(simulated)
    assert history["completion"] == [{"role": "assistant", "content": '{"said": "second"}'}]
    assert history["model_output"] == models["jobs"][0]["result"]["text"]
    assert [history[key] for key in ("signed", "amended", "reviewer", "group")] == [True, True, "roy", "bed-1"]
    assert [message["role"] for message in history["prompt"]] == ["user"] and "images" not in history
    assert examination["completion"][0]["content"] == examination["model_output"]

    amend(simulated, models, "pe", said="third")
    assert [each["stage"] for each in rows(simulated)] == ["hpi"]


def test_a_corrected_question_is_signed_only_by_a_signature_that_came_after_it(simulated):
    def questions(query=""):
        found = rows(simulated, f"stage=ask&{query}")
        return [(json.loads(each["completion"][0]["content"])["question"], each["reviewer"]) for each in found]

    simulated.sign(workup := interviewed(simulated, "visit"))
    assert questions() == [("Since when?", "ito")]
    amend(simulated, workup, "ask", turn=1, question="When did it begin?")
    assert questions() == [] and questions("include_unsigned=true") == [("When did it begin?", "ito")]
    simulated.sign(workup, "roy")
    assert questions() == [("When did it begin?", "roy")]
    assert "Since when?" in rows(simulated, "stage=ask")[0]["model_output"]
    amend(simulated, workup, "ask", turn=1, question="How long?")
    assert questions() == []


def test_a_corrected_question_leaves_with_the_output_that_it_was_asked_after(simulated):
    amend(simulated, workup := interviewed(simulated, "late"), "ask", turn=1, question="When did it begin?")
    simulated.sign(workup)
    assert len(rows(simulated, "stage=ask")) == 1
    amend(simulated, workup, "pe", said="Another.")
    assert rows(simulated, "stage=ask&include_unsigned=true") == []


def trained(simulated, lineage):
    files = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"0", "workup_lineage.json": lineage.encode()}
    with simulated.db.write() as tx:
        hashes = {name: blobs.put(tx, content) for name, content in files.items()}
    adapter = {"files": {name: {"sha256": sha256, "pieces": [sha256]} for name, sha256 in hashes.items()}}
    return ReleaseDefinition(chain=["hpi"], stages={"hpi": {"adapter": "folder"}}, adapters={"hpi": adapter})


def add(simulated, name, *jobs):
    definition = trained(simulated, json.dumps({"jobs": jobs}))
    with simulated.db.write() as tx:
        changes.accept(tx, changes.add(tx, name, definition, "ada"), [])
        return catalog.read(tx).find(name)


def test_an_erasure_names_the_releases_that_learned_from_its_text_even_when_retired(simulated):
    one, two, other = (simulated.run(simulated.submit(group=group)) for group in ("one", "two", "other"))
    first, second = one["jobs"][0]["id"], two["jobs"][1]["id"]
    assert add(simulated, "v2", first).warnings == []
    add(simulated, "v3", first, second, "of-another-server")
    assert simulated.call("ward", "GET", "releases/v3")["trained_on"] == {"hpi": 3}
    assert simulated.call("ito", "GET", "releases/v2/lineage") == {"jobs": {"hpi": [first]}}
    simulated.call("ada", "POST", "releases/v2/retire")

    for _ in "once", "again":
        erased = simulated.call("ward", "DELETE", "groups/one")
        assert erased["trained_releases"] == ["v2", "v3"] and "v3 was trained on this text" in erased["remains"][-1]
    # The examination's prompt holds the history.
    assert simulated.call("ward", "DELETE", f"jobs/{two['jobs'][0]['id']}")["trained_releases"] == ["v3"]
    assert simulated.call("ward", "DELETE", f"workups/{two['id']}")["trained_releases"] == ["v3"]
    assert simulated.call("ward", "DELETE", f"workups/{other['id']}")["trained_releases"] == []
    assert "trained on 1 erased job." in add(simulated, "from-an-old-export", second).warnings[0]


def test_a_release_with_a_broken_lineage_is_not_added(simulated):
    definition = trained(simulated, '{"jobs": [1]}')
    with pytest.raises(WorkupError, match=r"lineage\.json of the hpi adapter: jobs\.0"), simulated.db.write() as tx:
        changes.add(tx, "v2", definition, "ada")
    assert simulated.call("ada", "GET", "releases/v2")["code"] == "release_not_found"
