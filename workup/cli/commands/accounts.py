"""`workup keys`, `workup people` and `workup readers`. See docs/guides/people.md."""

from datetime import datetime
from typing import Annotated, Literal

import typer

from workup.cli.commands.options import AsJson, Url, connected
from workup.cli.terminal import counted, show, show_json, table, tell
from workup.errors import SetupError

app = typer.Typer()
keys = typer.Typer(name="keys", help="Add, list and revoke API keys, or print the local one.", no_args_is_help=True)
people = typer.Typer(name="people", help="List those who use single sign-on, or sign one out.", no_args_is_help=True)
app.add_typer(keys)
app.add_typer(people)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The owner of the key's jobs, and its name in signatures.")]


@keys.command()
def add(
    name: Name,
    role: Annotated[Literal["user", "reviewer", "auditor", "admin"], typer.Option(help="What it may do.")] = "user",
    additional: Annotated[
        bool, typer.Option("--additional", help="Allow a second key of this name, to replace the first.")
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Add a key, and print it. It works at once, and cannot be shown again."""
    with connected(url) as session:
        added = session.client.add_key(name, role, additional=additional)
    return show_json(added) if as_json else show(added.key)


@keys.command("list")
def list_keys(as_json: AsJson = False, url: Url = None) -> None:
    """List the keys' names and roles, oldest first."""
    from workup.accounts.keys import LOCAL_KEY
    from workup.system import load_settings

    with connected(url) as session:
        found = session.client.keys()
    if session.server.own and not (settings := load_settings()).remote_api_key:
        # The first is the temporary key of the stack that this command started.
        found.items[:1] = [LOCAL_KEY] * settings.uses_local_key
    if as_json:
        return show_json(found)
    rows = [["NAME", "ROLE", "SOURCE", "ID", "ADDED (UTC)", "BY", "REVOKED (UTC)"]]
    for key in found.items:
        by = found.names.get(key.created_by or "", key.created_by or "")
        rows.append([key.name, key.role, key.source, key.id or "", _utc(key.created_at), by, _utc(key.revoked_at)])
    show(table(rows))


@keys.command()
def revoke(
    name: Name,
    key_id: Annotated[str | None, typer.Option("--id", help="Only this one, if several keys have the name.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Revoke a name's keys at once. Their open streams end, and their jobs stay."""
    with connected(url) as session:
        found = session.client.revoke_key(name, key_id)
    if as_json:
        return show_json(found)
    if left := [key.id or f"the {key.source} key" for key in found.items if not key.revoked_at]:
        return show(f"Revoked. These keys of {name} still work: {', '.join(left)}.")
    show(f"Revoked. No key of {name} works any more.")


@keys.command()
def local(
    replace: Annotated[bool, typer.Option("--replace", help="Generate a new one. The old one stops working.")] = False,
) -> None:
    """Print the admin key that is generated in the data folder when none is configured."""
    from workup.system import load_settings, local_key

    if not (settings := load_settings()).uses_local_key:
        raise SetupError("There is no local key, since REMOTE_API_KEY or WORKUP_API_KEYS is set. Use one of those.")
    if replace:
        from workup.accounts.keys import replace_local
        from workup.db import Database

        return show(replace_local(Database(settings)))
    show(local_key.read_or_generate(settings.data_dir))


@people.command("list")
def list_people(as_json: AsJson = False, url: Url = None) -> None:
    """List those who have used single sign-on, with the identity that their records hold."""
    with connected(url) as session:
        found = session.client.people()
    if as_json:
        return show_json(found)
    if not found:
        return tell("Nobody has used single sign-on.")
    rows = [[each.name, each.identity, each.subject, str(each.sessions)] for each in found]
    show(table([["NAME", "IDENTITY", "SUBJECT", "SESSIONS"], *rows]))


@people.command()
def sign_out(identity: Annotated[str, typer.Argument(help="From `workup people list`.")], url: Url = None) -> None:
    """End all of a person's sessions."""
    with connected(url) as session:
        person = session.client.sign_out(identity)
    show(f"{person.name} is signed out. To keep them out, remove their groups at the provider.")


@app.command()
def readers(
    workup_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A work-up's id.")] = None,
    group: Annotated[str | None, typer.Option(help="Of every job in this group.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show who viewed or downloaded the text of a work-up or a group. It needs an auditor's key, or an admin's."""
    if bool(workup_id) == bool(group):
        raise SetupError("Give either a work-up's ID or --group.")
    with connected(url) as session:
        found = list(session.client.readers(workup_id and workup_id.strip(), group=group))
    if as_json:
        return show_json(found)
    if not found:
        return tell("Nobody has read its text.")
    rows = [["FIRST (UTC)", "LAST (UTC)", "READER", "ACTION", "OF"]]
    for each in found:
        read = " ".join(each.workups) if 0 < len(each.workups) < 3 else counted(len(each.jobs), "job")
        rows.append([_utc(each.first_at), _utc(each.last_at), each.name, each.action, read])
    show(table(rows))


def _utc(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else ""
