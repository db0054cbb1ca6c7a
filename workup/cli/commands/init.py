"""`workup init`: writes a stage file and a `.env` to edit. It never changes an existing file."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from workup.cli.terminal import print_result

app = typer.Typer()

_HEADER = """\
# Your stages. They start as the example's, and show a bare model each schema. Change the prompts and schemas to those
# that your adapters were tuned on. `workup doctor` checks this file.
"""
_ADAPTER = 'adapter = "base"  # the bare model, until this or {}_ADAPTER_ID names a folder, a Hub id or id@revision'
_OWN_ADAPTER = re.compile(r'(?m)^(\[stages\.(\w+)\]\ntitle = .*\n)adapter = "\w+"$')

_TEMPLATE = 'template = """\n'


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="The folder to write them in.")] = Path()) -> None:
    """Write a stage file and a .env file to edit.

    The stage file, stages.toml, defines each stage's prompt, schema and adapter. The .env file has the settings. An
    existing file is never changed.
    """
    from workup.stages import EXAMPLE_FOLDER

    example = (EXAMPLE_FOLDER / "stages.toml").read_text("utf-8")
    stages = _OWN_ADAPTER.sub(lambda found: found[1] + _ADAPTER.format(found[2].upper()), example)
    stages = stages.replace(_TEMPLATE, f"{_TEMPLATE}Answer with JSON that fits this schema: {{{{ schema }}}}\n\n")
    folder.mkdir(parents=True, exist_ok=True)
    _write_if_absent(folder / "stages.toml", _HEADER + stages.partition("\n")[2], 0o666)
    # Only its owner may read .env, since it will hold keys.
    if not _write_if_absent(folder / ".env", Path(__file__).with_name("starter.env").read_text("utf-8"), 0o600):
        print_result("To use the stage file, it must have the line WORKUP_STAGES=stages.toml")
    print_result("Edit them. Then, in their folder, run `workup doctor` and `workup run CASE_FILE`.")


def _write_if_absent(path: Path, text: str, mode: int) -> bool:
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        print_result(f"Kept {path}, which already exists.")
        return False
    print_result(f"Wrote {path}.")
    return True
