"""`workup jobs`: list, show, cancel and erase jobs and work-ups."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import workup
from workup.cli.commands.options import AsJson, ItemId, Url, connected
from workup.cli.terminal import counted, show, show_json, table, tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.types import Erased

app = typer.Typer(name="jobs", help="List, show, cancel and erase jobs and work-ups.")


@app.callback(invoke_without_command=True)
@app.command("list", help="List jobs, newest first. `workup jobs` alone does the same.")
def list_jobs(
    context: typer.Context,
    workups: Annotated[bool, typer.Option("--workups", help="List work-ups instead.")] = False,
    status: Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled"] | None = None,
    stage: str | None = None,
    group: str | None = None,
    release: str | None = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    if context.invoked_subcommand:
        if workups or status or stage or group or release or as_json or url:
            raise SetupError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    if workups and stage:
        raise SetupError("--stage is for jobs, so leave out --workups.")
    with connected(url) as session:
        client = session.client
        every = client.workups(status, group, release) if workups else client.jobs(status, stage, group, release)
        found: list[workup.Job | workup.Workup] = list(islice(every, limit + 1))
    if as_json:
        show_json(found[:limit])
    elif found:
        show(table([["ID", "CREATED (UTC)", "STAGE", "STATUS", "GROUP"], *map(_row, found[:limit])]))
    else:
        tell("There are none.")
    if len(found) > limit:
        tell("There are more. Raise --limit to see them.")


@app.command("show")
def show_item(item_id: ItemId, as_json: AsJson = False, url: Url = None) -> None:
    """Show a job or a work-up, with its outputs and hashes."""
    from workup.cli.outputs import describe_ending, describe_job

    with connected(url) as session:
        item = session.find(item_id)
    if as_json:
        return show_json(item)
    for job in [item] if isinstance(item, workup.Job) else item.jobs:
        show(describe_job(job, session.stages))
    if not isinstance(item, workup.Job):
        show(describe_ending(item))
    if session.stages.notice:
        show(session.stages.notice)


@app.command()
def cancel(item_id: ItemId, as_json: AsJson = False, url: Url = None) -> None:
    """Cancel a job or a work-up. What has ended stays as it is."""
    with connected(url) as session:
        item = session.client.cancel(session.find(item_id))
    if as_json:
        return show_json(item)
    show(f"{item.id} is cancelled." if item.status == "cancelled" else f"{item.id} had already {item.status}.")


@app.command()
def erase(
    item_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A job's or a work-up's id.")] = None,
    group: Annotated[str | None, typer.Option(help="Erase every job in this group.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Erase the text of a job, a work-up or a group, and of the jobs made from them. Receipts stay."""
    if bool(item_id) == bool(group):
        raise SetupError("Give either an ID or --group.")
    with connected(url) as session:
        answer: Erased | workup.Job | workup.Workup
        if group:
            answer = erased = session.client.erase_group_with_report(group)
        else:
            answer = session.client.erase(session.find(str(item_id)))
    if as_json:
        return show_json(answer)
    what = counted(len(erased.jobs), "job") if group else f"{item_id}, and of the jobs made from it,"
    show(f"The text of {what} is erased. The receipts stay.")
    if group and erased.notice:
        show(erased.notice)
    for copy in answer.remains:
        show(copy)


def _row(item: "workup.Job | workup.Workup") -> list[str]:
    from workup.cli.outputs import status_of

    stage = item.stage if isinstance(item, workup.Job) else ",".join(job.stage for job in item.jobs)
    status = status_of(item)
    if isinstance(item, workup.Job) and item.error and status == "failed":
        status += f" ({item.error.code})"
    if any(job.result and job.result.cut for job in ([item] if isinstance(item, workup.Job) else item.jobs)):
        status += " (value cut)"
    return [item.id, f"{item.created_at:%Y-%m-%d %H:%M:%S}", stage, status, item.group or ""]
