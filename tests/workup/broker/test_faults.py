"""The short form of benchmarks/faults.py."""

import random

from benchmarks.faults import FAULTS, fault_run, output_hashes, start_installation
from benchmarks.workload import Sizes, make_workload


def test_no_job_is_lost_or_changed_under_each_kind_of_fault(tmp_path, tiny_mistral, postgres):
    sizes = Sizes(jobs=38, workups=3, canvases=6, reviews=3, visits=2, tokens=500)
    report = fault_run(tmp_path, tiny_mistral, postgres, 1, sizes, list(FAULTS["postgresql"]))
    assert (report.jobs, report.problems) == (100, {})
    assert report.rescues["message"] > 0


def test_the_run_notices_a_lost_job_another_output_and_a_missing_decision(tmp_path, tiny_mistral):
    work = make_workload(Sizes(jobs=2, workups=0, canvases=0, reviews=1, visits=0), rng := random.Random(1))
    with start_installation(tmp_path, tiny_mistral, None, rng) as baseline:
        outcomes = baseline.run(work, [])
        ids = [job for each in outcomes for job in each.jobs]
        expected = output_hashes(baseline.site, ids)
        assert baseline.find_problems(work, outcomes, expected) == {}

        with baseline.site.db.write() as tx:
            tx.run("DELETE FROM wu_texts WHERE id = :id AND name = 'result'", id=ids[0])
            tx.run("""DELETE FROM wu_ledger WHERE line LIKE '%"kind":"signature"%'""")
        assert set(baseline.find_problems(work, outcomes, [*expected[:-1], "0" * 64])) == {
            *("did not succeed", "different output", "not one entry for a decision"),
            *("ran without a signature", "ledger does not verify"),
        }
