"""`workup init`: a stage file and a `.env` to edit. A file that is there is never touched."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from workup.cli.terminal import show

app = typer.Typer()

_OPENING = """\
# Your stages. They start as the example's, and show a bare model each schema. Change the prompts and schemas to those
# that your adapters were tuned on. `workup doctor` checks this file.
"""
_ADAPTER = 'adapter = "base"  # the bare model, until this or {}_ADAPTER_ID names a folder, a Hub id or id@revision'
_OWN_ADAPTER = re.compile(r'(?m)^(\[stages\.(\w+)\]\ntitle = .*\n)adapter = "\w+"$')

_TEMPLATE = 'template = """\n'


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a stage file and a .env to edit. A file that is there is kept."""
    from workup.stages import EXAMPLE_FOLDER

    example = (EXAMPLE_FOLDER / "stages.toml").read_text("utf-8")
    stages = _OWN_ADAPTER.sub(lambda found: found[1] + _ADAPTER.format(found[2].upper()), example)
    stages = stages.replace(_TEMPLATE, f"{_TEMPLATE}Answer with JSON that fits this schema: {{{{ schema }}}}\n\n")
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "stages.toml", _OPENING + stages.partition("\n")[2], 0o666)
    # It will hold keys.
    if not _write(folder / ".env", Path(__file__).with_name("starter.env").read_text("utf-8"), 0o600):
        show("To use the stage file, it must have the line WORKUP_STAGES=stages.toml")
    show("Edit them. Then, in their folder, run `workup doctor` and `workup run CASE_FILE`.")


def _write(path: Path, text: str, mode: int) -> bool:
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        show(f"Kept {path}, which was there.")
        return False
    show(f"Wrote {path}.")
    return True
