"""A stage file's chains, and what a release takes from the file and its folders."""

import pytest

from workup.errors import SetupError
from workup.stages import ReleaseDefinition
from workup.stages.bundle import read_bundle
from workup.types import limits

STAGES = """
chain = ["facts", "note"]
[stages.facts]
adapter = "trained"
schema = '{"properties": {"a": {}, "b": {}}}'
[stages.note]
adapter = "base"
template = "{{ facts }}"
"""


def bundle(folder, text=STAGES, weights=b"weights"):
    (folder / "trained").mkdir(parents=True, exist_ok=True)
    for name, content in ("adapter_config.json", b"{}"), ("adapter_model.safetensors", weights), ("optimizer.pt", b"?"):
        (folder / "trained" / name).write_bytes(content)
    (folder / "stages.toml").write_text(text)
    return read_bundle(folder / "stages.toml")


def test_the_hash_follows_what_decides_an_output_and_not_the_folder(tmp_path):
    first = bundle(tmp_path / "one").definition
    stored = ReleaseDefinition.model_validate_json(first.model_dump_json(exclude_defaults=True))
    assert first.sha256 == stored.sha256 == bundle(tmp_path / "other").definition.sha256
    assert list(first.adapters["facts"].files) == ["adapter_config.json", "adapter_model.safetensors"]
    texts = (
        STAGES.replace('"a": {}, "b"', '"b": {}, "a"'),
        STAGES.replace('}}"', '}}!"'),
        STAGES + "[chains]\nx = ['facts']",
    )
    others = [bundle(tmp_path, weights=b"other"), *(bundle(tmp_path, text) for text in texts)]
    assert len({first.sha256, *(each.definition.sha256 for each in others)}) == 5


def test_pieces_join_to_the_file_unless_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 3)
    made = bundle(tmp_path)
    pieces = made.definition.adapters["facts"].files["adapter_model.safetensors"].pieces
    assert list(map(made.piece, pieces)) == [b"wei", b"ght", b"s"]
    bundle(tmp_path, weights=b"next")
    with pytest.raises(SetupError, match="changed while it was being read"):
        made.piece(pieces[2])
    with pytest.raises(SetupError, match="A release's adapters may have"):
        bundle(tmp_path, weights=bytes(3 * limits.RELEASE_PIECES))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STAGES.replace('adapter = "base"', ""), "stages.note.adapter is missing"),
        (STAGES.replace('"trained"', '"traned"'), "there is no folder traned"),
        (STAGES.replace('"trained"', '"."'), "needs adapter_config.json"),
        (STAGES + "[chains]\nbrief = ['fact']", "chains.brief: there is no stage fact. Did you mean facts?"),
        (STAGES + "[chains]\nbrief = ['facts', 'facts']", "chains.brief: a stage is listed twice"),
        (STAGES + "[chains]\nbrief = []", "chains.brief"),
        (STAGES + "[chains]\n'../x' = ['facts']", "use up to 40 lower-case letters"),
        (STAGES.replace('"facts", "note"', '"facts"') + "[chains]\nx = ['note', 'facts']", "or an earlier stage"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv("NOTE_ADAPTER_ID", str(tmp_path / "trained"))
    with pytest.raises(SetupError, match=cause):
        bundle(tmp_path, text)
