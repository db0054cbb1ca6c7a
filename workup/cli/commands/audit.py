"""Commands for auditors: replay, evidence and the ledger. See docs/guides/audit.md."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import workup
from workup.cli.commands.options import AsJson, Model, Url, check_target, connected
from workup.cli.terminal import counted, show, show_json, tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.audit import Evidence, JobEvidence

app = typer.Typer()
ledger = typer.Typer(name="ledger", help="Export the ledger, show its head, verify an export.", no_args_is_help=True)
app.add_typer(ledger)

Access = Annotated[bool, typer.Option("--access", help="Of the access record, and not of the ledger.")]


@app.command()
def replay(
    original: Annotated[str, typer.Argument(metavar="ID", help="A job's or a work-up's id, or an evidence file.")],
    release: Annotated[str | None, typer.Option(help="Run it on this release, in place of its own.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run a job, a work-up or an evidence file again and compare hashes. Exits 1 unless every output is identical."""
    is_file = Path(original).exists() or "." in original or "/" in original
    from_file = _replayable(Path(original)) if is_file else []
    jobs = []
    with connected(url, worker=True) as session:
        session.slots()
        sources: list[workup.Job | workup.Workup | JobEvidence] = [*from_file] or [session.find(original)]
        for source in sources:
            with session.cancelling(again := session.client.replay(source, release=release)):
                again = session.client.wait(again)
            for job in [again] if isinstance(again, workup.Job) else again.jobs:
                jobs.append(job)
                if not as_json:
                    show(_comparison(job))
    identical = all(job.replay and job.replay.identical for job in jobs)
    if as_json:
        show_json({"identical": identical, "jobs": jobs})
    raise typer.Exit(not identical)


@app.command()
def evidence(
    subject: Annotated[str, typer.Argument(metavar="ID", help="A job's or a work-up's id, or a group.")],
    file: Annotated[Path, typer.Argument(help="Where to write it. It holds the text, so only you may read it.")],
    group: Annotated[bool, typer.Option("--group", help="ID names a group.")] = False,
    url: Url = None,
) -> None:
    """Export requests, outputs, receipts and fingerprints, to verify and replay after the text has gone."""
    from workup.system import write_private

    check_target(file)
    with connected(url) as session:
        found = session.client.group_evidence(subject) if group else session.client.evidence(session.find(subject))
    write_private(file, json.dumps(found.model_dump(mode="json"), indent=1) + "\n")
    tell(f"Wrote the evidence of {_contents(found)} to {file}.")
    if gone := sum(job.entry.get("status") == "succeeded" and job.output is None for job in found.jobs):
        tell(f"The text of {counted(gone, 'job')} had expired or was erased, so the file holds only the receipt.")


@ledger.command()
def export(
    file: Annotated[Path, typer.Argument(help="Where to write it.")], access: Access = False, url: Url = None
) -> None:
    """Write the ledger as JSON Lines: one entry a line, then the signed head. It needs an admin key."""
    from workup.system import replacing

    check_target(file)
    with connected(url) as session, replacing(file) as lines:
        written = sum(bool(lines.write(f"{line}\n")) for line in session.client.ledger(access=access))
    tell(f"Wrote {_chain(access)} to {file}. Entries: {written - 1:,}.")


@ledger.command()
def head(access: Access = False, as_json: AsJson = False, url: Url = None) -> None:
    """Print the signed head, always as JSON. Keep it elsewhere, for `verify --head`."""
    with connected(url) as session:
        show_json(session.client.ledger_head(access=access))


@ledger.command()
def verify(
    file: Annotated[Path, typer.Argument(help="An export.")],
    public_key: Annotated[str | None, typer.Option(help="The ledger's .pub file, or the key in hex.")] = None,
    head: Annotated[Path | None, typer.Option(help="A head that you saved earlier, from `ledger head`.")] = None,
    evidence: Annotated[Path | None, typer.Option(help="An evidence file to check against the export.")] = None,
    access: Access = False,
    as_json: AsJson = False,
) -> None:
    """Check an export, offline. Exits 1 naming the first bad entry, or says what stays unproven."""
    from workup.audit import Evidence, Head, read_public_key, verification, verify_evidence

    if access and evidence:
        raise SetupError("Evidence is checked against the ledger, so leave out --access.")
    key = None if public_key is None else read_public_key(public_key)
    known = _read(Head, head, "workup ledger head") if head else None
    claims = _read(Evidence, evidence, "workup evidence") if evidence else None
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        if claims:
            verdict = verify_evidence(claims, lines, key, known)
        else:
            verdict = verification.verify(lines, key, known, kind="access_head" if access else "head")
    if as_json:
        show_json(verdict)
    elif not verdict.ok:
        show(f"FAILED: {verdict.problem}")
    else:
        show(f"OK: {_chain(access)} is whole. Entries: {verdict.entries:,}.")
        if claims:
            show(f"OK: it vouches for the evidence of {_contents(claims)}.")
        for sentence in verdict.people:
            show(f"  {sentence}")
        for gap in verdict.unproven:
            show(f"Unproven: {gap}")
    raise typer.Exit(not verdict.ok)


def _contents(evidence: "Evidence") -> str:
    kinds = Counter(job.entry.get("kind") for job in evidence.jobs)
    *first, last = (
        counted(kinds[kind], kind)
        for kind in ("job", "answer", "signature", "rejection")
        if kinds[kind] or kind == "job"
    )
    return f"{', '.join(first)} and {last}" if first else last


def _chain(access: bool) -> str:
    return "the access record" if access else "the ledger"


def _read(model: type[Model], path: Path, maker: str) -> Model:
    from pydantic import ValidationError

    from workup.audit import parse
    from workup.system import read_text

    try:
        return model.model_validate(parse(read_text(path)))
    except ValidationError:
        raise SetupError(f"{path} is not what `{maker}` writes. Check the file's name.") from None


def _replayable(path: Path) -> "list[JobEvidence]":
    from workup.audit import Evidence

    found = []
    for place, job in enumerate(_read(Evidence, path, "workup evidence").jobs, 1):
        if problem := job.problem():
            raise SetupError(f"{path}, job {place}: {problem}. Export the evidence again.")
        if author := job.entry.get("amended_by"):
            tell(f"{job.entry.get('stage')}: kept as {author} wrote it.")
        elif job.entry.get("kind") == "rejection":
            tell(f"{job.entry.get('by')} rejected the work-up {job.entry.get('workup_id')}.")
        elif not job.is_job:
            continue
        elif job.request is not None and job.receipt.output_sha256:
            found.append(job)
        elif job.receipt.output_sha256:
            raise SetupError(f"{path}, job {place}: its text had gone before the export, so it cannot be replayed.")
        else:
            tell(f"Job {job.entry['job_id']} ended with no output, so there is nothing to compare.")
    if not found:
        raise SetupError(f"{path} holds no job with an output to compare.")
    return found


def _comparison(job: "workup.Job") -> str:
    from workup.cli.outputs import step_name

    name, output = step_name(job), job.receipt and job.receipt.output_sha256
    if not (job.replay and output):
        return f"{name}: NOT COMPARED. The replay {job.id} is {job.status}: {job.error and job.error.message}"
    verdict = f"identical, output_sha256 {output}" if job.replay.identical else "DIFFERENT"
    verdict = f"kept as {job.amended_by} wrote it" if job.amended_by else verdict
    lines = [f"{name}: {verdict}", f"  job {job.replay.of}, replayed as {job.id}"]
    lines += [f"  {fact} was {each.original}, and is {each.replay}" for fact, each in job.replay.differences.items()]
    return "\n".join(lines + [f"  {job.replay.notice}"] * bool(job.replay.notice))
