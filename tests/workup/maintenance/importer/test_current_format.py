"""A recorded store of format 3 opens on both databases. If a change of the schema fails here, it needs a migration."""

import base64
import re

import pytest

from tests.workup.maintenance.importer.recordings import load_files, old_site, recording, restrict_to_fields_of
from workup.audit import Evidence, Head, verify, verify_evidence
from workup.db import FORMAT, Transaction
from workup.errors import SetupError

RECORDED = recording("format-3")


def load_database(db):
    """Loads the recorded rows into the recorded schema, and not into the current one."""
    schema, types = re.sub(r"--.*", "", RECORDED["schema"]), db.dialect.TYPES
    booleans = set(re.findall(r"(\w+) BOOLEAN", schema))

    def value(name, stored):
        return (
            base64.b64decode(stored["base64"])
            if isinstance(stored, dict)
            else bool(stored)
            if name in booleans
            else stored
        )

    with db.write() as tx:
        for statement in filter(str.strip, re.sub("|".join(types), lambda found: types[found[0]], schema).split(";")):
            tx.run(statement)
        for table, rows in RECORDED["rows"].items():
            for row in rows:
                tx.insert(table, **{name: value(name, stored) for name, stored in row.items()})


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_it_opens_whole_and_its_work_goes_on(database, request, tmp_path, tiny_mistral):
    url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else ""
    with old_site(tmp_path / "site", tiny_mistral, WORKUP_DATABASE_URL=url) as site:
        load_files(site.folder / "data", RECORDED)
        load_database(site.db)
        site.start_api()
        site.http.headers["Authorization"] = "Bearer ada-key"
        for path, then in RECORDED["answers"].items():
            assert restrict_to_fields_of(then, site.http.get(path).json()) == then

        site.start_worker()
        ids = RECORDED["ids"]
        queued, held = (site.http.get(f"/v1/workups/{ids[name]}").json() for name in ("queued", "held"))
        seen = [job["receipt"]["output_sha256"] for job in held["jobs"]]
        site.http.post(f"/v1/workups/{ids['held']}/sign", json={"seen": seen}).raise_for_status()
        resumed = site.http.post(f"/v1/workups/{ids['stopped']}/resume", json={}).json()
        assert [site.finish(each)["status"] for each in (queued, held, resumed)] == ["succeeded"] * 3
        for name, given in (("queued", "Tremor."), ("stopped", "Crackles.")):
            assert given in site.http.get(f"/v1/workups/{ids[name]}/evidence").text
        assert site.job(path=f"/v1/jobs/{ids['job']}/replay")["status"] == "succeeded"

        exports = {name: site.http.get(f"/v1/{name}/export").text.splitlines() for name in ("ledger", "access")}
        for name, export in exports.items():
            known = Head.model_validate_json(RECORDED[name][-1])
            assert verify(export, known.public_key, known, kind=known.kind).ok
        evidence = Evidence(**RECORDED["answers"][f"/v1/workups/{ids['signed']}/evidence"])
        assert verify_evidence(evidence, exports["ledger"], known.public_key).ok


def test_a_newer_format_is_refused(site):
    site.prepare().change(Transaction.set_setting, "format", FORMAT + 1)
    with pytest.raises(SetupError, match=f"format {FORMAT + 1}"):
        site.prepare()
