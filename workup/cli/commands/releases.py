"""`workup release`: add, use, list and retire releases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workup.cli.commands.options import AsJson, Encoding, Url, connected
from workup.cli.terminal import show, show_json, table, tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.types import Release

app = typer.Typer(name="release", help="Add, use, list and retire releases.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The release's name.")]


@app.command()
def add(
    stage_file: Annotated[Path, typer.Argument(metavar="STAGE_FILE", help="Or a folder from `workup train`.")],
    name: Annotated[str, typer.Option(help="Letters, digits, dots, _ and -. It stands for these stages for good.")],
    encoding: Encoding = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Store a stage file with its adapters, and wait until the workers have loaded it. The default stays."""
    with connected(url, worker=True) as session:
        try:
            release = session.client.add_release(stage_file, name, encoding=encoding)
        except TimeoutError as error:
            raise SetupError(f"{error} `workup release list` shows how it ends.") from None
        default = session.client.releases().default
    for warning in release.warnings:
        tell(warning)
    advice = "It is the default." if default == name else f"The default is {default} until `workup release use {name}`."
    _answer(release, as_json, f"{name} is ready, with the hash {release.sha256}. {advice}")


@app.command()
def use(name: Name, as_json: AsJson = False, url: Url = None) -> None:
    """Make a release the default. To roll back, use the earlier one."""
    with connected(url) as session:
        release = session.client.use_release(name)
    _answer(release, as_json, f"{name} is the default. What was accepted before stays on its own release.")


@app.command("list")
def list_releases(as_json: AsJson = False, url: Url = None) -> None:
    """List the releases, oldest first."""
    with connected(url) as session:
        found = session.client.releases()
    if as_json:
        return show_json(found)
    if not found.releases:
        return tell("There are none yet. The first worker to load its model adds its stage file as `initial`.")
    rows = [["NAME", "STATE", "ADDED (UTC)", "BY", "HASH", "STAGES"]]
    for each in found.releases:
        state, added = "default" if each.name == found.default else each.state, f"{each.created_at:%Y-%m-%d %H:%M:%S}"
        by = found.names.get(each.created_by, each.created_by)
        rows.append([each.name, state, added, by, each.sha256[:12], ",".join(each.stages)])
    show(table(rows))
    for each in found.releases:
        if each.state == "refused":
            show(f"{each.name} was refused. {each.error}")


@app.command()
def retire(name: Name, as_json: AsJson = False, url: Url = None) -> None:
    """Retire a release. What it has accepted still runs. Then its files go, and its jobs cannot be replayed on it."""
    with connected(url) as session:
        release = session.client.retire_release(name)
    _answer(release, as_json, f"{name} is retired. To replay its jobs, add the same files again.")


def _answer(release: "Release", as_json: bool, sentence: str) -> None:
    return show_json(release) if as_json else show(sentence)
