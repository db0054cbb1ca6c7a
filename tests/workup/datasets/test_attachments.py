"""Which files a row attaches. None of these tests needs a server."""

import json
import os
import threading
from pathlib import Path

import pytest

from tests.support import media as made
from workup import SetupError, WorkupError, attach
from workup.datasets import json_rows
from workup.evaluation.backlog import map_in_order
from workup.evaluation.options import BatchOptions
from workup.evaluation.rows import read_rows


@pytest.fixture(autouse=True)
def folder(in_an_empty_folder):
    Path("set/scans").mkdir(parents=True)
    for name in ("set/a.png", "set/scans/b c.PDF", "set/notes.xyz", "set/old.doc", "outside.png"):
        Path(name).write_bytes(name.encode())
    Path("set/empty.png").touch()
    Path("set/link.png").symlink_to("../outside.png")
    os.mkfifo("set/pipe.png")


def row(fields, **options):
    Path("set/a.jsonl").write_text(json.dumps(fields))
    (found,) = read_rows(Path("set/a.jsonl"), BatchOptions(**{"attach_column": ["Photo"], **options}))
    return found


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *[(name, "image") for name in ("IMG_1.HEIC", "a.webp", "a.avif", "a.JPG", "data:a.tif")],
        *[(name, "audio") for name in ("memo.m4a", "a.WAV", "a.flac", "a.ogg", "a.opus", "a.amr")],
        *[(name, "video") for name in ("IMG_2.MOV", "a.mp4", "a.webm", "a.3gp", "a.mkv")],
        ("labs.Pdf", "pdf"),
        ("referral.DOCX", "docx"),
        *[(name, "text") for name in ("notes.txt", "notes.md", "labs.csv", "labs.tsv")],
    ],
)
def test_the_suffix_gives_the_kind(name, kind):
    Path(name).write_bytes(b"content")
    (message,) = attach("", name)
    assert [(medium.kind, medium.data) for medium in message.media] == [(kind, b"content")]


def test_files_go_to_the_users_last_turn_and_the_chat_is_left_as_it_was():
    chat = [{"role": role, "content": role} for role in ("user", "assistant", "user", "assistant")]
    turns = attach(chat, ["set/a.png", Path("set/scans/b c.PDF")])
    assert [(turn.text, len(turn.media)) for turn in turns] == [
        ("user", 0),
        ("assistant", 0),
        ("user", 2),
        ("assistant", 0),
    ]
    assert [part["file"]["filename"] for part in turns[2].content[:2]] == ["a.png", "b c.PDF"]
    assert len(attach(turns, "set/a.png")[2].media) == 3 and len(turns[2].media) == 2


def test_a_file_that_no_server_would_take_is_not_read():
    os.truncate("set/a.png", 5_000_000_000)
    with pytest.raises(WorkupError, match="5,000,000,000 bytes"):
        attach("", "set/a.png")
    os.truncate("set/a.png", 0)


@pytest.mark.parametrize(
    "cell",
    [
        "a.png; scans/b c.PDF;",
        '"a.png"\r\nscans\\b c.PDF',
        "['a.png', 'scans/b c.PDF']",
        ["./a.png", "../set/scans/b c.PDF"],
    ],
)
def test_a_cell_may_name_several_files(cell):
    found = row({"prompt": "What is it?", "photo": cell})
    assert [medium.data for medium in found.request.media] == [b"set/a.png", b"set/scans/b c.PDF"]
    assert found.prompt == found.request.messages[0].text == "What is it?"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("../outside.png", "outside the folder"),
        ("..\\outside.png", "outside the folder"),
        ("link.png", "outside the folder"),
        ("C:\\scans\\a.png", "outside the folder"),
        ("https://example.org/a.png", "an address"),
        ("file:///a.png", "an address"),
        ("a.png;gone.png", "file 2 in photo: No such file"),
        ("a\0.png", "not a valid path"),
        ("scans", "a folder"),
        ("pipe.png", "a special file"),
        ("notes.xyz", "its suffix"),
        ("old.doc", "save it as DOCX or PDF"),
        ("empty.png", "it is empty"),
        (7, "neither a file's path"),
    ],
)
def test_a_file_that_cannot_be_attached_fails_its_row_and_is_not_named(cell, expected):
    found = row({"prompt": "What is it?", "photo": cell})
    assert found.request is None and expected in found.problem and ".png" not in found.problem


def test_another_root_lets_its_files_in():
    for cell in ("outside.png", str(Path("outside.png").absolute())):
        assert row({"photo": cell}).request is None
        assert row({"photo": cell}, attach_root=".").request.media[0].data == b"outside.png"


def test_an_instruction_reaches_a_row_with_files_or_parts():
    part = made.image_part(b"picture" * 20)
    for fields in ({"photo": "a.png"}, {"prompt": [part]}, {"messages": made.chat(part, "Cut here.")}):
        found = row(fields, instruction="Benign?", marker=" here")
        assert found.request.messages[0].text.split() in (["Benign?"], ["Cut", "Benign?"])
        assert len(found.request.media) == 1 and made.encoded(b"picture" * 3) not in json.dumps(found.prompt)
    assert "chat template" in row({"prompt": "[INST] a [/INST]", "photo": "a.png"}).problem


@pytest.mark.parametrize(("form", "limit"), [("{}\n", "MAX_LINE_LENGTH"), ("[{}]", "MAX_DOCUMENT_BYTES")])
def test_a_json_row_may_hold_media_up_to_a_limit(form, limit, monkeypatch):
    text = form.format(json.dumps({"case": [made.image_part(b"picture" * 200)]}))
    Path("a.json").write_text(text)
    monkeypatch.setattr(json_rows, limit, len(text.strip()))
    assert [each.media_bytes for each in read_rows(Path("a.json"), BatchOptions(workup=True))] == [1417]
    monkeypatch.setattr(json_rows, limit, len(text.strip()) - 1)
    with pytest.raises(SetupError, match=r"a\.json.* over "):
        list(read_rows(Path("a.json"), BatchOptions(workup=True)))


def test_read_ahead_is_limited_by_the_size_of_the_media():
    read, third = [], threading.Event()

    def rows():
        for number in range(50):
            read.append(number)
            if number == 2:
                third.set()
            yield number

    finished = map_in_order(lambda number: third.wait() and number, rows(), 16, lambda _: 30_000_000)
    ahead = [len(read) - number for number in finished]
    assert len(ahead) == 50 and max(ahead) == 3
