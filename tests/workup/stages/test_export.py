"""A release that is written to a folder is the same release."""

import shutil
from pathlib import Path

from workup.stages.bundle import read_bundle
from workup.stages.export import write_release

STAGES = """
chain = ["ask", "hpi"]
chains.short = ["hpi"]
[lists]
plain = "plain.txt"
"../codes" = { file = "codes.csv", code = "icd", description = "name", description_first = true }
bare = { file = "codes.csv", code = "icd" }
[stages.ask]
adapter = "base"
format = "text"
interview = { max_turns = 2 }
[stages.hpi]
adapter = "mine"
chat_template = "own.jinja"
review = { below = 0.5, when = "hpi.z == 'é'" }
template = "{{ case }} \\\\ \\"\\"\\"\\n"
schema = '{"properties": {"z": {"enum": [null, "é"]}, "a": {"type": "string", "x-list": "plain"}}, "type": "object"}'
"""


def test_it_is_read_back_with_the_same_hash(tiny_mistral):
    shutil.copytree(tiny_mistral.with_name("hpi"), "mine")
    Path("stages.toml").write_text(STAGES)
    Path("plain.txt").write_text("Fever\nCough\n")
    Path("codes.csv").write_text('icd,name\nJ18.9,"Pneumonia; ""lobar"", or not"\n001,\n')
    Path("own.jinja").write_text("{{ messages[0].content }}\n")
    bundle = read_bundle(Path("stages.toml"))
    write_release(Path("copy"), bundle.definition, bundle.piece)
    assert read_bundle(Path("copy")).definition.sha256 == bundle.definition.sha256
