"""Fills a site's database with a long history, by copying a few jobs and work-ups that a real worker has run."""

import hashlib
import json
import random
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import psycopg

from benchmarks.workload import EXTRA_STAGES
from tests.support.site import STAGE_FILE, Site
from tests.support.tiny import STAGES
from workup import Client, JobRequest, WorkupRequest
from workup.audit import ledger
from workup.db import Transaction, keys, texts
from workup.db.transaction import Row
from workup.jobs import receipts

KEYS = "ada:ada:admin,ward-0:ward-0,early:early"
PROMPT = "A 45-year-old has had chest pain on exertion for two days. " * 16
# A visit is one work-up and four single jobs. Whatever is rare is in the first visits, the worst place for a scan.
RARE_VISITS = 400
START_MS, VISIT_MS = 1_600_000_000_000, 60_000
_BATCH = 1_000
# Each table with the column that names the job or work-up.
_TABLES = {
    **{"wu_jobs": "id", "wu_workups": "id", "wu_steps": "workup_id", "wu_events": "workup_id"},
    **{"wu_copies": "copy", "wu_expiries": "id"},
}
_NUMBERED = ("wu_jobs", "wu_workups", "wu_events", "wu_data_keys")


@dataclass
class Sample:
    """Everything that is stored for one job or work-up."""

    ids: list[str]
    rows: dict[str, list[Row]]
    parts: dict[str, dict[str, str]]
    entries: list[dict[str, Any]]
    # Each job's hashes, decrypted.
    private: dict[str, bytes]


@dataclass
class Copier:
    site: Site
    text_key: str
    last: dict[str, int]
    head: tuple[int, str]
    rows: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    rng: random.Random = field(default_factory=random.Random)

    def copy(self, sample: Sample, **changes: Any) -> str:
        """`changes` go to each row that has such a column. Returns the copy's id."""
        names = {old: str(uuid.UUID(int=self.rng.getrandbits(128), version=4)) for old in sample.ids}

        def renamed(value: Any) -> Any:
            if isinstance(value, str) and len(value) >= 36:
                for old, new in names.items():
                    value = value.replace(old, new)
            return value

        for table, rows in sample.rows.items():
            for row in rows:
                self._add(table, copy := {name: changes.get(name) or renamed(value) for name, value in row.items()})
                if table == "wu_jobs":
                    key_id = receipts.key_id(copy["id"])
                    copy["private"] = keys.encrypt(self._new_key(key_id), sample.private[row["id"]], key_id)
        if signers := {row["actor"] for row in sample.rows["wu_events"] if row["kind"] == "signature"}:
            place = {"created": changes["created"], "seq": self.last["wu_workups"]}
            self.rows["wu_signers"] += [{"signer": changes.get("actor") or each, **place} for each in signers]
        for old, parts in sample.parts.items():
            self.rows["wu_texts"] += texts.encrypted_rows(names[old], parts, self._new_key(names[old]))
        for entry in sample.entries:
            self._append_entry(entry | {"job_id": names[entry["job_id"]]})
        return names[sample.ids[0]]

    def flush(self) -> None:
        db = self.site.db
        if db.is_sqlite:
            with db.write(durable=False) as tx:
                tx.run("PRAGMA cache_size = -1000000")
                for table, rows in self.rows.items():
                    values = ", ".join(f":{name}" for name in rows[0])
                    tx.run_many(f"INSERT INTO {table} ({_columns(rows[0])}) VALUES ({values})", rows)
        else:
            with psycopg.connect(str(db.location)) as connection:
                for table, rows in self.rows.items():
                    with connection.cursor().copy(f"COPY {table} ({_columns(rows[0])}) FROM STDIN") as stream:
                        for row in rows:
                            stream.write_row(tuple(row.values()))
        self.rows.clear()

    def _new_key(self, its_id: str) -> bytes:
        wrapped = self.site.db.keyring.wrap(self.text_key, key := keys.new_key(), its_id)
        self._add("wu_data_keys", {"id": its_id, "wrapped": wrapped})
        return key

    def _add(self, table: str, row: Row) -> None:
        if table in _NUMBERED:
            row["seq"] = self.last[table] = self.last[table] + 1
        self.rows[table].append(row)

    def _append_entry(self, entry: dict[str, Any]) -> None:
        """With only ASCII and integers this is the ledger's canonical form, at a tenth of the cost."""
        entry |= {"seq": self.head[0] + 1, "prev": self.head[1]}
        self.head = entry["seq"], hashlib.sha256(_canonical(entry).encode()).hexdigest()
        self.rows["wu_ledger"].append({"seq": entry["seq"], "line": _canonical(entry | {"hash": self.head[1]})})


def fill(site: Site, count: int) -> dict[str, str]:
    """Fills the database until it has `count` jobs. Returns the ids of a `job` and a `workup` in the middle."""
    samples, visits, middle = _run_samples(site), count // 8, {}
    with site.db.write() as tx:
        tx.run("INSERT INTO wu_releases SELECT 2, 'early', sha256, state, details FROM wu_releases")
        tx.set_setting("releases_version", "filled")
        last = {table: tx.value(f"SELECT max(seq) FROM {table}") for table in _NUMBERED}
        copier = Copier(site, tx.setting("text_keys")[-1], last, ((head := ledger.head(tx)).count, head.hash))
    for visit in range(visits):
        workup, job, *_ = _copy_visit(copier, samples, visit)
        # The same kind of work-up is taken at any count.
        if visit == visits // 40 * 20:
            middle = {"workup": workup, "job": job}
        if visit % _BATCH == 0 or visit == visits - 1:
            copier.flush()
    site.db.close()
    return middle


def _copy_visit(copier: Copier, samples: dict[str, Sample], visit: int) -> Iterator[str]:
    common = {"created": START_MS + visit * VISIT_MS, "group": f"visit-{visit // 5}", "owner": f"ward-{visit % 10}"}
    workup, jobs = ("succeeded", "signed")[visit // 10 % 2], [("job", stage) for stage in STAGES]
    if visit < RARE_VISITS:
        common |= {"owner": "early", "release_id": 2}
        workup, jobs = ("signed", "held", "rejected")[visit % 3], [("failed", "base"), *jobs[1:]]
        # A work-up that stopped for review has one job fewer, so one more single job makes up the count.
        jobs += jobs[-1:] * (workup != "signed")
    yield copier.copy(samples[workup], **common, actor="early" if visit < RARE_VISITS else None)
    for kind, stage in jobs:
        yield copier.copy(samples[kind], **common, stage=stage)


def _run_samples(site: Site) -> dict[str, Sample]:
    (file := site.folder / "stages.toml").write_text(STAGE_FILE.read_text() + EXTRA_STAGES)
    site.environment |= {"WORKUP_STAGES": str(file), "WORKUP_API_KEYS": KEYS}
    site.start_api()
    site.start_worker()
    with Client(site.url, "ada") as client:

        def run(request: JobRequest | WorkupRequest) -> Any:
            return client.wait(client.submit(request))

        text = {"prompt": PROMPT, "response_format": "text", "max_new_tokens": 100, "logit_bias": {"2": -100}}
        held = [run(WorkupRequest(case=PROMPT, chain="reviewed")) for _ in range(3)]
        made = {
            "job": run(JobRequest(**text)),
            "failed": run(JobRequest(stage="hpi", case=PROMPT, max_new_tokens=1)),
            "succeeded": run(WorkupRequest(case=PROMPT)),
            "held": held[0],
            "signed": client.sign(client.wait(client.sign(held[1]))),
            "rejected": client.reject(held[2], "The wrong patient."),
        }
    for process in (site.worker, site.api):
        site.kill(process)
    return {
        name: site.query(_sample, [each.id, *(job.id for job in getattr(each, "jobs", ()))])
        for name, each in made.items()
    }


def _sample(tx: Transaction, ids: list[str]) -> Sample:
    rows = {table: tx.rows(f"SELECT * FROM {table} WHERE {key} IN :ids", ids=ids) for table, key in _TABLES.items()}
    entries = [entry for entry in map(json.loads, ledger.page(tx, 1, ledger.count(tx))) if entry.get("job_id") in ids]
    entries = [{name: each[name] for name in each.keys() - {"hash", "fingerprint"}} for each in entries]
    private = {
        row["id"]: keys.decrypt(receipts.get_or_create_key(tx, row["id"]), row["private"], receipts.key_id(row["id"]))
        for row in rows["wu_jobs"]
    }
    return Sample(ids, rows, texts.get(tx, ids, tx.column("SELECT DISTINCT name FROM wu_texts")), entries, private)


def _columns(row: Row) -> str:
    return ", ".join(f'"{name}"' for name in row)


def _canonical(entry: dict[str, Any]) -> str:
    return json.dumps(entry, sort_keys=True, separators=(",", ":"))
