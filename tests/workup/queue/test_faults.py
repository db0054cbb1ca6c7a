"""The short form of benchmarks/faults.py."""

from benchmarks.faults import FAULTS, fault_run


def test_no_job_is_lost_or_changed_under_each_kind_of_fault(tmp_path, tiny_mistral, postgres):
    report = fault_run(tmp_path, tiny_mistral, postgres, seed=1, jobs=60, workups=10, faults=list(FAULTS))
    assert (report.jobs, report.problems) == (100, {})
    assert report.rescues["message"] > 0


def test_without_the_reconciler_jobs_are_lost(tmp_path, tiny_mistral, postgres):
    report = fault_run(
        tmp_path, tiny_mistral, postgres, 1, 12, 0, ["delete_messages"], reconciler=False, stall_seconds=3
    )
    assert report.problems["did not succeed"] > 0
