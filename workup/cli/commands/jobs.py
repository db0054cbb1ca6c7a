"""`workup jobs`: list, show, cancel and erase jobs and work-ups."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

import workup
from workup.cli.commands.options import AsJson, ItemId, Url, open_session
from workup.cli.terminal import format_table, print_json, print_result, print_status
from workup.errors import SetupError, pluralize

if TYPE_CHECKING:
    from workup.types import ErasureReport

app = typer.Typer(name="jobs", help="List, show, cancel and erase jobs and work-ups.")


_REVIEW_LABELS = {"signed": "signed", "partly_signed": "partly signed", "amended": "amended", "skipped": "trial"}
Status = Literal[
    "waiting", "queued", "running", "needs_review", "needs_input", "succeeded", "failed", "cancelled", "rejected"
]
_WORKUP_ONLY_STATUSES = ("needs_review", "needs_input", "rejected")


def _parse_time(typed: str) -> datetime:
    try:
        time = datetime.fromisoformat(typed)
    except ValueError:
        raise typer.BadParameter("give a date or a time, such as 2026-03-01 or 2026-03-01T14:30.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@app.callback(invoke_without_command=True)
@app.command("list", help="List jobs or work-ups, newest first. `workup jobs` alone does the same.")
def list_jobs(
    context: typer.Context,
    workups: Annotated[
        bool,
        typer.Option(
            "--workups", help="List work-ups instead of jobs. Any filter that applies only to work-ups implies this."
        ),
    ] = False,
    status: Annotated[
        Status | None,
        typer.Option(
            help="List only those with this status. needs_review, needs_input and rejected apply only to work-ups."
        ),
    ] = None,
    stage: Annotated[str | None, typer.Option(help="List only jobs of this stage.")] = None,
    group: Annotated[str | None, typer.Option(help="List only those in this group.")] = None,
    release: Annotated[str | None, typer.Option(help="List only those on this release.")] = None,
    review: Annotated[
        Literal["needed", "signed"] | None,
        typer.Option(help="List work-ups that wait for a reviewer (oldest first), or that are fully signed."),
    ] = None,
    signed_by: Annotated[
        str | None, typer.Option(metavar="NAME", help="List work-ups that this reviewer signed.")
    ] = None,
    delivery: Annotated[
        Literal["pending", "delivered", "failed", "not_sent"] | None,
        typer.Option(help="List work-ups whose note's delivery to the FHIR server is in this state."),
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="List work-ups that this key or person submitted.")
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(
            parser=_parse_time,
            metavar="TIME",
            help="List work-ups submitted at or after this date or time, such as 2026-03-01T14:30. It is UTC unless "
            "it has an offset.",
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(parser=_parse_time, metavar="TIME", help="List work-ups submitted before this date or time."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows to list.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    workup_filters: dict[str, Any] = {"signed_by": signed_by, "delivery": delivery, "owner": owner}
    workup_filters |= {"since": since, "until": until}
    workups = workups or any([review, *workup_filters.values()]) or status in _WORKUP_ONLY_STATUSES
    if context.invoked_subcommand:
        if workups or status or stage or group or release or as_json or url:
            raise SetupError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    if workups and (stage or status == "waiting"):
        raise SetupError(f"{'--stage' if stage else '--status waiting'} is for jobs, and this would list work-ups.")
    with open_session(url) as session:
        client, wanted = session.client, cast(Any, status)
        every: Iterator[workup.Job | workup.Workup]
        if workups:
            every = client.workups(wanted, group, release, review, **workup_filters)
        else:
            every = client.jobs(wanted, stage, group, release)
        found: list[workup.Job | workup.Workup] = list(islice(every, limit + 1))
    if as_json:
        print_json(found[:limit])
    elif found:
        print_result(format_table([["ID", "CREATED (UTC)", "STAGE", "STATUS", "GROUP"], *map(_row, found[:limit])]))
    else:
        print_status("There are none.")
    if len(found) > limit:
        print_status("There are more. Raise --limit to see them.")


@app.command("show")
def show_item(item_id: ItemId, as_json: AsJson = False, url: Url = None) -> None:
    """Show a job or a work-up, with its outputs and hashes.

    For a work-up, this also shows its history and what it waits for.
    """
    from workup.cli.outputs import describe_history, describe_job, describe_outcome

    with open_session(url) as session:
        item = session.find(item_id)
    if as_json:
        return print_json(item)
    for job in [item] if isinstance(item, workup.Job) else item.jobs:
        print_result(describe_job(job, session.stages))
    if not isinstance(item, workup.Job):
        print_result(describe_history(item))
        print_result(describe_outcome(item))
    elif item.workup_id:
        print_result(f"It is part of a work-up. For its review and its other stages: workup jobs show {item.workup_id}")
    if session.stages.notice:
        print_result(session.stages.notice)


@app.command()
def cancel(item_id: ItemId, as_json: AsJson = False, url: Url = None) -> None:
    """Cancel a job or a work-up.

    A work-up that waits for a person stops waiting, until `workup run --resume` is used. Anything that has already
    ended is unchanged.
    """
    with open_session(url) as session:
        item = session.client.cancel(session.find(item_id))
    if as_json:
        return print_json(item)
    outcomes = {"cancelled": "is cancelled", "rejected": "had already been rejected"}
    print_result(f"{item.id} {outcomes.get(item.status, f'had already {item.status}')}.")


@app.command()
def erase(
    item_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A job's or a work-up's id.")] = None,
    group: Annotated[str | None, typer.Option(help="Erase every job in this group.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Erase the text of a job, a work-up or a group.

    This also erases the jobs that were made from them. It does not ask first, and cannot be undone. The ledger entries,
    which hold no text, are kept.
    """
    if bool(item_id) == bool(group):
        raise SetupError("Give either an ID or --group.")
    with open_session(url) as session:
        answer: ErasureReport | workup.Job | workup.Workup
        if group:
            answer = erased = session.client.erase_group_with_report(group)
        else:
            answer = session.client.erase(session.find(str(item_id)))
    if as_json:
        return print_json(answer)
    what = pluralize(len(erased.jobs), "job") if group else f"{item_id}, and of the jobs made from it,"
    print_result(f"The text of {what} is erased.")
    if group and erased.notice:
        print_result(erased.notice)
    for copy in answer.remains:
        print_result(copy)


def _row(item: "workup.Job | workup.Workup") -> list[str]:
    from workup.cli.outputs import effective_status, format_utc, step_name

    stage = step_name(item) if isinstance(item, workup.Job) else ",".join(item.stages)
    status = effective_status(item)
    if isinstance(item, workup.Job) and item.error and status == "failed":
        status += f" ({item.error.code})"
    if isinstance(item, workup.Workup):
        if waiting := item.waiting_for:
            status += f" ({waiting.stage}, question {waiting.turn})" if waiting.turn else f" ({waiting.stage})"
        elif item.review and item.review.state in _REVIEW_LABELS:
            status += f" ({_REVIEW_LABELS[item.review.state]})"
    if any(job.result and job.result.cut for job in ([item] if isinstance(item, workup.Job) else item.jobs)):
        status += " (value cut)"
    return [item.id, format_utc(item.created_at), stage, status, item.group or ""]
