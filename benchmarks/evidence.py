"""How long one work-up's evidence takes to export and verify when the ledger is long.

    python -m benchmarks.evidence [--entries N]

The API runs in this process on SQLite, and the work-up's outputs are made up, so no model is loaded.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.simulated import SimulatedSite, definition
from tests.support.site import Site
from workup.audit import Evidence, ledger, verify_evidence
from workup.db import Database, new_id


def fill(db: Database, count: int) -> None:
    """With copies of the first job's entry."""
    with db.read() as tx:
        lines = map(json.loads, ledger.page(tx, 1, 10))
        first = next(entry for entry in lines if entry["kind"] == "job")
    facts = {name: value for name, value in first.items() if name not in ("seq", "prev", "time", "hash")}
    for done in range(0, count, 10_000):
        with db.write(durable=False) as tx:
            for _ in range(min(10_000, count - done)):
                ledger.append(tx, facts | {"job_id": new_id()})


def measure(simulated: SimulatedSite, entries: int) -> dict[str, float]:
    simulated.install(first=definition("abcd"))
    simulated.run(workup := simulated.submit())
    fill(simulated.db, entries)
    simulated.sign(workup)
    signer, began = simulated.http.application.extensions["workup"].signer, time.perf_counter()
    signer.sign_backlog()
    first_head, seconds = time.perf_counter() - began, []
    for _ in range(7):
        # The most that a running API leaves unsigned.
        fill(simulated.db, 1_000)
        began = time.perf_counter()
        found = simulated.call("ward", "GET", f"workups/{workup['id']}/evidence")
        verdict = verify_evidence(Evidence(**found), public_key=signer.public_key)
        seconds.append(time.perf_counter() - began)
        assert verdict.ok, verdict.problem
    return {
        "entries": verdict.entries,
        "first_head_seconds": round(first_head, 1),
        "export_and_verify_seconds": round(statistics.median(seconds), 3),
        "evidence_bytes": len(json.dumps(found)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--entries", type=int, default=1_000_000, help="default: %(default)s")
    entries = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), Path(folder)) as site:
        print(json.dumps(measure(SimulatedSite(site.prepare(), pytest.MonkeyPatch()), entries), indent=2))


if __name__ == "__main__":
    main()
