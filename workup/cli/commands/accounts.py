"""`workup keys`, `workup people` and `workup readers`."""

from datetime import datetime
from typing import Annotated, Literal

import typer

from workup.cli.commands.options import AsJson, Url, open_session
from workup.cli.terminal import format_table, print_json, print_result, print_status
from workup.errors import SetupError, pluralize

app = typer.Typer()
keys = typer.Typer(name="keys", help="Add, list and revoke API keys, or print the local one.", no_args_is_help=True)
people = typer.Typer(name="people", help="List or sign out people who use single sign-on.", no_args_is_help=True)
app.add_typer(keys)
app.add_typer(people)

Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The key's name, which appears as the owner of its jobs and in its signatures."
    ),
]


@keys.command()
def add(
    name: Name,
    role: Annotated[
        Literal["user", "reviewer", "auditor", "admin"],
        typer.Option(
            help="What the key may do. A user submits jobs, a reviewer also signs, amends and rejects, an auditor "
            "reads the ledger and the access log, and an admin may do everything."
        ),
    ] = "user",
    additional: Annotated[
        bool,
        typer.Option(
            "--additional",
            help="Allow a second key with this name, so that the first can be replaced without downtime.",
        ),
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Add an API key, and print it.

    The key works at once, and cannot be shown again. This needs an admin's key.
    """
    with open_session(url) as session:
        added = session.client.add_key(name, role, additional=additional)
    return print_json(added) if as_json else print_result(added.key)


@keys.command("list")
def list_keys(as_json: AsJson = False, url: Url = None) -> None:
    """List the API keys' names and roles, oldest first.

    This needs an admin's key.
    """
    from workup.accounts.keys import LOCAL_KEY
    from workup.system import load_settings

    with open_session(url) as session:
        found = session.client.keys()
    if session.server.is_temporary and not (settings := load_settings()).remote_api_key:
        # The first key is the temporary one of the server that this command started, so it is not shown.
        found.items[:1] = [LOCAL_KEY] * settings.uses_local_key
    if as_json:
        return print_json(found)
    rows = [["NAME", "ROLE", "SOURCE", "ID", "ADDED (UTC)", "BY", "REVOKED (UTC)"]]
    for key in found.items:
        by = found.names.get(key.created_by or "", key.created_by or "")
        rows.append([key.name, key.role, key.source, key.id or "", _utc(key.created_at), by, _utc(key.revoked_at)])
    print_result(format_table(rows))


@keys.command()
def revoke(
    name: Name,
    key_id: Annotated[
        str | None, typer.Option("--id", help="Revoke only the key with this id, from `workup keys list`.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Revoke every API key with a name.

    The keys stop working at once and their open streams end. Their jobs are kept. This needs an admin's key.
    """
    with open_session(url) as session:
        found = session.client.revoke_key(name, key_id)
    if as_json:
        return print_json(found)
    if left := [key.id or f"the {key.source} key" for key in found.items if not key.revoked_at]:
        return print_result(f"Revoked. These keys of {name} still work: {', '.join(left)}.")
    print_result(f"Revoked. No key of {name} works any more.")


@keys.command()
def local(
    replace: Annotated[
        bool, typer.Option("--replace", help="Generate a new local key. The old one stops working.")
    ] = False,
) -> None:
    """Print the local key.

    This is the admin key that Workup generates in the data folder when no key is configured.
    """
    from workup.system import load_settings, local_key

    if not (settings := load_settings()).uses_local_key:
        raise SetupError("There is no local key, since REMOTE_API_KEY or WORKUP_API_KEYS is set. Use one of those.")
    if replace:
        from workup.accounts.keys import replace_local
        from workup.db import Database

        return print_result(replace_local(Database(settings)))
    print_result(local_key.read_or_generate(settings.data_dir))


@people.command("list")
def list_people(as_json: AsJson = False, url: Url = None) -> None:
    """List everyone who has used single sign-on.

    IDENTITY is the id under which their jobs and signatures are recorded.
    """
    with open_session(url) as session:
        found = session.client.people()
    if as_json:
        return print_json(found)
    if not found:
        return print_status("Nobody has used single sign-on.")
    rows = [[each.name, each.identity, each.subject, str(each.sessions)] for each in found]
    print_result(format_table([["NAME", "IDENTITY", "SUBJECT", "SESSIONS"], *rows]))


@people.command()
def sign_out(
    identity: Annotated[str, typer.Argument(help="The person's identity, from `workup people list`.")], url: Url = None
) -> None:
    """End all of a person's sessions.

    They can sign in again unless you remove their groups at the identity provider.
    """
    with open_session(url) as session:
        person = session.client.sign_out(identity)
    print_result(f"{person.name} is signed out. To keep them out, remove their groups at the provider.")


@app.command()
def readers(
    workup_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A work-up's id.")] = None,
    group: Annotated[
        str | None, typer.Option(help="Show the readers of every job in this group, instead of one work-up.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show who viewed or downloaded a work-up's text.

    Give a work-up's ID or --group. This needs an auditor's or an admin's key.
    """
    if bool(workup_id) == bool(group):
        raise SetupError("Give either a work-up's ID or --group.")
    with open_session(url) as session:
        found = list(session.client.readers(workup_id and workup_id.strip(), group=group))
    if as_json:
        return print_json(found)
    if not found:
        return print_status("Nobody has read its text.")
    rows = [["FIRST (UTC)", "LAST (UTC)", "READER", "ACTION", "OF"]]
    for each in found:
        read = " ".join(each.workups) if 0 < len(each.workups) < 3 else pluralize(len(each.jobs), "job")
        rows.append([_utc(each.first_at), _utc(each.last_at), each.name, each.action, read])
    print_result(format_table(rows))


def _utc(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else ""
