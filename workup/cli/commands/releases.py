"""`workup release`: add, use, list and retire releases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workup.cli.commands.options import AsJson, Encoding, Url, open_session
from workup.cli.terminal import format_table, print_json, print_result, print_status
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.types import Release

app = typer.Typer(
    name="release",
    help="Add, use, list and retire releases. A release is a named set of stages and adapters.",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The release's name.")]


@app.command()
def add(
    stage_file: Annotated[
        Path, typer.Argument(metavar="STAGE_FILE", help="A stage file, or a folder that `workup train` wrote.")
    ],
    name: Annotated[
        str,
        typer.Option(
            help="The release's name, made of letters, digits, dots, _ and -. It can never be reused for different "
            "contents."
        ),
    ],
    encoding: Encoding = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Upload a stage file and its adapters as a new release.

    This waits until the workers have loaded it. New jobs stay on the current default until `workup release use`. It
    needs an admin's key.
    """
    with open_session(url, worker=True) as session:
        try:
            release = session.client.add_release(stage_file, name, encoding=encoding)
        except TimeoutError as error:
            raise SetupError(f"{error} `workup release list` shows how it ends.") from None
        default = session.client.releases().default
    for warning in release.warnings:
        print_status(warning)
    advice = "It is the default." if default == name else f"The default is {default} until `workup release use {name}`."
    _show_result(release, as_json, f"{name} is ready, with the hash {release.sha256}. {advice}")


@app.command()
def use(name: Name, as_json: AsJson = False, url: Url = None) -> None:
    """Make a release the default for new jobs.

    Work that was already accepted stays on its own release. To roll back, use the earlier release. This needs an
    admin's key.
    """
    with open_session(url) as session:
        release = session.client.use_release(name)
    _show_result(release, as_json, f"{name} is the default. Work that was already accepted stays on its own release.")


@app.command("list")
def list_releases(as_json: AsJson = False, url: Url = None) -> None:
    """List the releases, oldest first."""
    with open_session(url) as session:
        found = session.client.releases()
    if as_json:
        return print_json(found)
    if not found.releases:
        return print_status("There are none yet. The first worker to load its model adds its stage file as `initial`.")
    rows = [["NAME", "STATE", "ADDED (UTC)", "BY", "HASH", "STAGES"]]
    for each in found.releases:
        state, added = "default" if each.name == found.default else each.state, f"{each.created_at:%Y-%m-%d %H:%M:%S}"
        by = found.names.get(each.created_by, each.created_by)
        rows.append([each.name, state, added, by, each.sha256[:12], ",".join(each.stages)])
    print_result(format_table(rows))
    for each in found.releases:
        if each.state == "refused":
            print_result(f"{each.name} was refused. {each.error}")


@app.command()
def retire(name: Name, as_json: AsJson = False, url: Url = None) -> None:
    """Retire a release, so that it accepts no new jobs.

    Work that was already accepted still runs. Then the release's files are deleted, and its jobs can no longer be
    replayed on it. This needs an admin's key.
    """
    with open_session(url) as session:
        release = session.client.retire_release(name)
    _show_result(release, as_json, f"{name} is retired. To replay its jobs, add the same files again.")


def _show_result(release: "Release", as_json: bool, sentence: str) -> None:
    return print_json(release) if as_json else print_result(sentence)
