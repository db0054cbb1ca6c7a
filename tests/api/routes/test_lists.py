"""A long code list is stored once, with its release."""

from tests.support.releases import write_stage_project
from workup import Client, JobRequest

ENTRIES = [f"C{number / 100:06.2f} Disorder {number}" for number in range(70_000)]
STAGES = """
[lists]
codes = { file = "codes.csv", code = "code", description = "name" }

[stages.held]
adapter = "base"
schema = { type = "string", x-list = "codes" }

[stages.free]
adapter = "base"
schema = { type = "string", maxLength = 24 }
on_cut = "report"
"""


def test_a_job_keeps_only_its_lists_hash_and_replays_without_the_file(site, tiny_mistral, tmp_path):
    file = write_stage_project(tmp_path / "stages", tiny_mistral, STAGES)
    rows = (entry.replace(" ", ",", 1) for entry in ["code name", *ENTRIES])
    (codes := file.with_name("codes.csv")).write_text("\n".join(rows))
    site.start_api()
    site.start_worker()
    with Client(site.url) as client:
        client.add_release(file, "coded")
        codes.unlink()
        held, free = (
            client.wait(client.submit(JobRequest(stage=stage, case="Cough.", release="coded")))
            for stage in ("held", "free")
        )
        assert held.result.json in ENTRIES and client.wait(client.replay(held)).replay.identical
        assert client.search_list("codes", "c699.99", release="coded").entries == ENTRIES[-1:]
    with site.db.read() as tx:
        sizes = [
            tx.value("SELECT sum(length(encrypted)) FROM wu_texts WHERE id = :id", id=job.id) for job in (held, free)
        ]
    assert sizes[0] < sizes[1] + 200
