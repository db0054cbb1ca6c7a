"""`workup jobs`: list, show, cancel and erase jobs and work-ups."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

import workup
from workup.cli.commands.options import AsJson, ItemId, Url, connected
from workup.cli.terminal import counted, show, show_json, table, tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.types import Erased

app = typer.Typer(name="jobs", help="List, show, cancel and erase jobs and work-ups.")


_REVIEW_LABELS = {"signed": "signed", "partly_signed": "partly signed", "amended": "amended", "skipped": "trial"}
Status = Literal[
    "waiting", "queued", "running", "needs_review", "needs_input", "succeeded", "failed", "cancelled", "rejected"
]
_OF_WORKUPS = ("needs_review", "needs_input", "rejected")


def _time(typed: str) -> datetime:
    try:
        time = datetime.fromisoformat(typed)
    except ValueError:
        raise typer.BadParameter("give a date or a time, such as 2026-03-01 or 2026-03-01T14:30.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@app.callback(invoke_without_command=True)
@app.command("list", help="List jobs, newest first. `workup jobs` alone does the same.")
def list_jobs(
    context: typer.Context,
    workups: Annotated[
        bool, typer.Option("--workups", help="List work-ups instead. A filter that only they have implies it.")
    ] = False,
    status: Annotated[
        Status | None, typer.Option(help="Only work-ups are needs_review, needs_input or rejected.")
    ] = None,
    stage: Annotated[str | None, typer.Option(help="Jobs of this stage.")] = None,
    group: str | None = None,
    release: str | None = None,
    review: Annotated[
        Literal["needed", "signed"] | None,
        typer.Option(help="Work-ups that wait for a reviewer, oldest first, or that are wholly signed."),
    ] = None,
    signed_by: Annotated[str | None, typer.Option(metavar="NAME", help="Work-ups that this person signed.")] = None,
    delivery: Annotated[
        Literal["pending", "delivered", "failed", "not_sent"] | None,
        typer.Option(help="Work-ups whose note's delivery to the FHIR server is in this state."),
    ] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Work-ups that this key submitted.")] = None,
    since: Annotated[
        datetime | None, typer.Option(parser=_time, metavar="TIME", help="Work-ups from this UTC date or time on.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(parser=_time, metavar="TIME", help="Work-ups before this UTC date or time.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    own_filters: dict[str, Any] = {"signed_by": signed_by, "delivery": delivery, "owner": owner}
    own_filters |= {"since": since, "until": until}
    workups = workups or any([review, *own_filters.values()]) or status in _OF_WORKUPS
    if context.invoked_subcommand:
        if workups or status or stage or group or release or as_json or url:
            raise SetupError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    if workups and (stage or status == "waiting"):
        raise SetupError(f"{'--stage' if stage else '--status waiting'} is for jobs, and this would list work-ups.")
    with connected(url) as session:
        client, wanted = session.client, cast(Any, status)
        every: Iterator[workup.Job | workup.Workup]
        if workups:
            every = client.workups(wanted, group, release, review, **own_filters)
        else:
            every = client.jobs(wanted, stage, group, release)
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
    """Show a job or a work-up, with its outputs and hashes. A work-up also has its history, and what it waits for."""
    from workup.cli.outputs import describe_ending, describe_history, describe_job

    with connected(url) as session:
        item = session.find(item_id)
    if as_json:
        return show_json(item)
    for job in [item] if isinstance(item, workup.Job) else item.jobs:
        show(describe_job(job, session.stages))
    if not isinstance(item, workup.Job):
        show(describe_history(item))
        show(describe_ending(item))
    elif item.workup_id:
        show(f"It is part of a work-up. For its review and its other stages: workup jobs show {item.workup_id}")
    if session.stages.notice:
        show(session.stages.notice)


@app.command()
def cancel(item_id: ItemId, as_json: AsJson = False, url: Url = None) -> None:
    """Cancel a job or a work-up, or withdraw one that waits for a person. What has ended stays as it is."""
    with connected(url) as session:
        item = session.client.cancel(session.find(item_id))
    if as_json:
        return show_json(item)
    told = {"cancelled": "is cancelled", "rejected": "had already been rejected"}
    show(f"{item.id} {told.get(item.status, f'had already {item.status}')}.")


@app.command()
def erase(
    item_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A job's or a work-up's id.")] = None,
    group: Annotated[str | None, typer.Option(help="Erase every job in this group.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Erase the text of a job, a work-up or a group, and of the jobs made from them."""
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
    show(f"The text of {what} is erased.")
    if group and erased.notice:
        show(erased.notice)
    for copy in answer.remains:
        show(copy)


def _row(item: "workup.Job | workup.Workup") -> list[str]:
    from workup.cli.outputs import status_of, step_name, utc

    stage = step_name(item) if isinstance(item, workup.Job) else ",".join(item.stages)
    status = status_of(item)
    if isinstance(item, workup.Job) and item.error and status == "failed":
        status += f" ({item.error.code})"
    if isinstance(item, workup.Workup):
        if waiting := item.waiting_for:
            status += f" ({waiting.stage}, question {waiting.turn})" if waiting.turn else f" ({waiting.stage})"
        elif item.review and item.review.state in _REVIEW_LABELS:
            status += f" ({_REVIEW_LABELS[item.review.state]})"
    if any(job.result and job.result.cut for job in ([item] if isinstance(item, workup.Job) else item.jobs)):
        status += " (value cut)"
    return [item.id, utc(item.created_at), stage, status, item.group or ""]
