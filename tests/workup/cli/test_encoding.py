"""`--encoding`, on each command that reads a user's text file."""

import json
from pathlib import Path

import pytest

# KOI8-R is not a Windows code page, so it is never detected.
TEXT, ENCODING_OPTION = "Кашель и жар", ("--encoding", "KOI8-R")


def save(name, text):
    Path(name).write_bytes(text.encode("koi8-r"))


def test_batch_sends_the_text_as_it_was_written(workup):
    save("a.csv", f"prompt\n{TEXT}\n")
    assert (
        workup("batch", "a.csv", "--out", "out", "--max-new-tokens", "2", "--format", "jsonl", *ENCODING_OPTION).code
        == 0
    )
    assert json.loads(Path("out/biomistral_pred_a.jsonl").read_text())["prompt"] == TEXT


@pytest.mark.parametrize(
    "command",
    ["run a.csv", "run --resume x --input hpi=@a.csv", "compare a b a.csv --out out", "batch a.csv --out out"],
)
def test_the_named_encoding_is_the_one_that_is_used(offline, command):
    save("a.csv", f"prompt\n{TEXT}\n")
    ran = offline(*command.split(), "--encoding", "utf-16")
    assert ran.code == 1 and "a.csv is not text" in ran.err and "not valid" in ran.err
    ran = offline(*command.split(), "--encoding", "russian")
    assert ran.code == 2 and "no such encoding" in ran.err


def test_a_release_reads_its_stage_file_and_its_lists_in_the_named_encoding(workup):
    save("a.csv", f"код\n{TEXT},\n,\n")
    save("stages.toml", 'lists.a = { file = "a.csv", code = "Код" }\nchain = ["кашель"]\n[stages.a]')
    assert "there is no stage кашель" in workup("release", "add", "stages.toml", "--name", "x", *ENCODING_OPTION).err
