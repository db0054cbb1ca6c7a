"""Commands for auditors: `workup replay`, `evidence`, `verify` and `ledger`."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import workup
from workup.cli.commands.options import AsJson, Model, Url, check_output_file, open_session
from workup.cli.terminal import print_json, print_result, print_status
from workup.errors import SetupError, pluralize

if TYPE_CHECKING:
    from workup.audit import Evidence, JobEvidence, Verdict

app = typer.Typer()
ledger = typer.Typer(
    name="ledger",
    help="Export and verify the ledger. It is the tamper-evident record of every job.",
    no_args_is_help=True,
)
app.add_typer(ledger)

Access = Annotated[
    bool, typer.Option("--access", help="Use the access log, which records who read text, instead of the ledger.")
]
PublicKey = Annotated[
    str | None,
    typer.Option(
        help="The ledger's public key: its .pub file, or the key in hex. Without it, the check cannot prove who signed."
    ),
]


@app.command()
def replay(
    original: Annotated[str, typer.Argument(metavar="ID", help="A job's or a work-up's id, or an evidence file.")],
    release: Annotated[str | None, typer.Option(help="The release to replay on. Default: the original's.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run a job or work-up again, and compare the outputs.

    Exits 1 unless every output is identical to the original.
    """
    is_file = Path(original).exists() or "." in original or "/" in original
    from_file = _replayable_jobs(Path(original)) if is_file else []
    jobs = []
    with open_session(url, worker=True) as session:
        session.slots()
        sources: list[workup.Job | workup.Workup | JobEvidence] = [*from_file] or [session.find(original)]
        for source in sources:
            with session.cancel_on_interrupt(again := session.client.replay(source, release=release)):
                again = session.client.wait(again)
            for job in [again] if isinstance(again, workup.Job) else again.jobs:
                jobs.append(job)
                if not as_json:
                    print_result(_describe_replay(job))
    identical = all(job.replay and job.replay.identical for job in jobs)
    if as_json:
        print_json({"identical": identical, "jobs": jobs})
    raise typer.Exit(not identical)


@app.command()
def evidence(
    subject: Annotated[str, typer.Argument(metavar="ID", help="A job's or a work-up's id, or a group.")],
    file: Annotated[
        Path, typer.Argument(help="The file to write. It holds patient text, so only your account can read it.")
    ],
    group: Annotated[bool, typer.Option("--group", help="Treat ID as the name of a group.")] = False,
    url: Url = None,
) -> None:
    """Export the evidence of a job, work-up or group.

    The file has the requests, outputs, receipts, engine fingerprints and ledger proofs. `workup verify` and `workup
    replay` can use it even after the server has deleted the text.
    """
    from workup.system import write_private

    check_output_file(file)
    with open_session(url) as session:
        found = session.client.group_evidence(subject) if group else session.client.evidence(session.find(subject))
    write_private(file, json.dumps(found.model_dump(mode="json"), indent=1) + "\n")
    print_status(f"Wrote the evidence of {_describe_contents(found)} to {file}.")
    if gone := sum(job.entry.get("status") == "succeeded" and job.output is None for job in found.jobs):
        print_status(f"The text of {pluralize(gone, 'job')} had expired or was erased, so the file does not hold it.")


@app.command("verify")
def verify_evidence_file(
    file: Annotated[Path, typer.Argument(metavar="EVIDENCE", help="A file from `workup evidence`.")],
    public_key: PublicKey = None,
    as_json: AsJson = False,
) -> None:
    """Verify an evidence file, offline.

    The file carries its own proofs, so this needs no server and no ledger export. Exits 1 if anything was changed.
    """
    from workup.audit import Evidence, read_public_key, verify_evidence

    key = None if public_key is None else read_public_key(public_key)
    verdict = verify_evidence(claims := _read(Evidence, file, "workup evidence"), public_key=key)
    when = f"as of {verdict.head.time}, when it had {verdict.entries:,} entries" if verdict.head else ""
    _report_verdict(verdict, as_json, f"{when}, the ledger vouches for the evidence of {_describe_contents(claims)}.")


@ledger.command()
def export(
    file: Annotated[Path, typer.Argument(help="The file to write.")], access: Access = False, url: Url = None
) -> None:
    """Write the ledger to a file.

    The file is JSON Lines: one entry on each line, and then the signed head. This needs an auditor's or an admin's key.
    """
    from workup.system import atomic_text_write

    check_output_file(file)
    with open_session(url) as session, atomic_text_write(file) as lines:
        written = sum(bool(lines.write(f"{line}\n")) for line in session.client.ledger(access=access))
    print_status(f"Wrote {_log_name(access)} to {file}. Entries: {written - 1:,}.")


@ledger.command()
def head(access: Access = False, as_json: AsJson = False, url: Url = None) -> None:
    """Print the ledger's signed head as JSON.

    The head commits to every entry so far. Store it away from the server, and later give it to `workup ledger extends`
    or `workup ledger verify --head` to prove that no entry was changed.
    """
    with open_session(url) as session:
        print_json(session.client.ledger_head(access=access))


@ledger.command()
def extends(
    head: Annotated[Path, typer.Argument(help="A file saved earlier from `workup ledger head`.")],
    public_key: PublicKey = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Check that the ledger still extends a saved head.

    This asks the server for a proof that entries have only been added since then, and needs no export. Exits 1 if the
    proof fails.
    """
    from workup.audit import Head, read_public_key, verify_consistency

    key, known = None if public_key is None else read_public_key(public_key), _read(Head, head, "workup ledger head")
    with open_session(url) as session:
        verdict = verify_consistency(known, session.client.ledger_consistency(known), key)
    _report_verdict(
        verdict, as_json, f"the ledger's {verdict.entries:,} entries begin with the {known.count:,} of that head."
    )


@ledger.command()
def verify(
    file: Annotated[Path, typer.Argument(help="A file from `workup ledger export`.")],
    public_key: PublicKey = None,
    head: Annotated[
        Path | None, typer.Option(help="A file saved earlier from `workup ledger head`, which the export must extend.")
    ] = None,
    evidence: Annotated[Path | None, typer.Option(help="An evidence file to check against the export.")] = None,
    access: Access = False,
    as_json: AsJson = False,
) -> None:
    """Verify a ledger export, offline.

    Exits 1 and names the first bad entry if the export was changed. Otherwise it lists anything that remains unproven.
    """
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
    vouched = [f"it vouches for the evidence of {_describe_contents(claims)}."] if claims else []
    _report_verdict(verdict, as_json, f"{_log_name(access)} is whole. Entries: {verdict.entries:,}.", *vouched)


def _report_verdict(verdict: "Verdict", as_json: bool, *proved: str) -> None:
    if as_json:
        print_json(verdict)
    elif not verdict.ok:
        print_result(f"FAILED: {verdict.problem}")
    else:
        for sentence in proved:
            print_result(f"OK: {sentence}")
        for sentence in verdict.people:
            print_result(f"  {sentence}")
        for gap in verdict.unproven:
            print_result(f"Unproven: {gap}")
    raise typer.Exit(not verdict.ok)


def _describe_contents(evidence: "Evidence") -> str:
    kinds = Counter(job.entry.get("kind") for job in evidence.jobs)
    *first, last = (
        pluralize(kinds[kind], kind)
        for kind in ("job", "answer", "signature", "rejection")
        if kinds[kind] or kind == "job"
    )
    return f"{', '.join(first)} and {last}" if first else last


def _log_name(access: bool) -> str:
    return "the access log" if access else "the ledger"


def _read(model: type[Model], path: Path, command: str) -> Model:
    from pydantic import ValidationError

    from workup.audit import parse
    from workup.system import read_text

    try:
        return model.model_validate(parse(read_text(path)))
    except ValidationError:
        raise SetupError(f"{path} is not what `{command}` writes. Check the file's name.") from None


def _replayable_jobs(path: Path) -> "list[JobEvidence]":
    from workup.audit import Evidence

    found = []
    for place, job in enumerate(_read(Evidence, path, "workup evidence").jobs, 1):
        if problem := job.problem():
            raise SetupError(f"{path}, job {place}: {problem}. Export the evidence again.")
        if author := job.entry.get("amended_by"):
            print_status(f"{job.entry.get('stage')}: kept as {author} wrote it.")
        elif job.entry.get("kind") == "rejection":
            print_status(f"{job.entry.get('by')} rejected the work-up {job.entry.get('workup_id')}.")
        elif not job.is_job:
            continue
        elif job.request is not None and job.receipt.output_sha256:
            found.append(job)
        elif job.receipt.output_sha256 or job.entry.get("status") == "succeeded":
            raise SetupError(
                f"{path}, job {place}: its text had expired or was erased before the export, so it cannot be replayed."
            )
        else:
            print_status(f"Job {job.entry['job_id']} ended with no output, so there is nothing to compare.")
    if not found:
        raise SetupError(f"{path} holds no job with an output to compare.")
    return found


def _describe_replay(job: "workup.Job") -> str:
    from workup.cli.outputs import step_name

    name, output = step_name(job), job.receipt and job.receipt.output_sha256
    if not (job.replay and output):
        return f"{name}: NOT COMPARED. The replay {job.id} is {job.status}: {job.error and job.error.message}"
    verdict = f"identical, output_sha256 {output}" if job.replay.identical else "DIFFERENT"
    verdict = f"kept as {job.amended_by} wrote it" if job.amended_by else verdict
    lines = [f"{name}: {verdict}", f"  job {job.replay.of}, replayed as {job.id}"]
    lines += [f"  {fact} was {each.original}, and is {each.replay}" for fact, each in job.replay.differences.items()]
    return "\n".join(lines + [f"  {job.replay.notice}"] * bool(job.replay.notice))
