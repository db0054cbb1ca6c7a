"""A site whose history waits for a reviewer, with a key for each role."""

import json

from tests.support.releases import write_stage_project
from tests.support.site import STAGE_FILE, Site
from tests.support.tiny import STAGES
from workup import Client, WorkupRequest

KEYS = "ward:ward-key,lab:lab-key,ito:ito-key:reviewer,roy:roy-key:reviewer,ada:ada-key:admin,eve:eve-key:auditor"
CASE = "Crushing chest pain since noon. She denies fever or non-productive cough."
CODES = ["I20.0 Unstable angina", "I21.9 Acute myocardial infarction", "J18.9 Pneumonia"]


def object_schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


FINDING = object_schema(
    quote={"type": "string", "x-quote": "words", "maxLength": 24}, status={"enum": ["present", "absent"]}
)
HISTORY = object_schema(
    complaint={"type": "string", "minLength": 4, "maxLength": 12},
    findings={"type": "array", "items": FINDING, "minItems": 1, "maxItems": 2},
    code={"type": "string", "x-list": "codes"},
)
CORRECTED = {"complaint": "Chest pain", "findings": [{"quote": "fever", "status": "absent"}], "code": CODES[0]}
EXTRA_STAGES = """
[chains]
plain = ["pe", "cdf"]
doubted = ["pe", "doubt", "cdf"]
sure = ["certain", "cdf"]

[lists]
codes = "codes.txt"

[stages.doubt]
adapter = "base"
review = { below = 0.99 }
schema = { enum = ["a", "b", "c", "d"] }

[stages.certain]
adapter = "base"
review = { below = 0.01, cut = true }
schema = { const = "a" }
"""


def clinic_site(folder, base, **environment):
    file = write_stage_project(folder / "stages", base, EXTRA_STAGES)
    first = STAGE_FILE.read_text().split("'''")[1]
    text = file.read_text().replace(first, json.dumps(HISTORY)).replace("= 200", "= 600")
    file.write_text(text.replace('title = "History"', 'title = "History"\nreview = "always"'))
    (file.parent / "codes.txt").write_text("\n".join(CODES))
    unset = {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    settings = {"WORKUP_STAGES": str(file), "WORKUP_API_KEYS": KEYS, **unset, **environment}
    return Site(folder, base, **settings)


def start_clinic(site):
    site.start_api()
    site.start_worker(WORKUP_SLOTS="4")
    site.http.headers["Authorization"] = "Bearer ada-key"
    site.ward, site.lab, site.ito, site.roy, site.ada = (
        Client(site.url, f"{name}-key") for name in ("ward", "lab", "ito", "roy", "ada")
    )
    return site


def submit_and_wait(site, case=CASE, **options):
    """Submits a work-up with the ward's key, and waits until it ends or needs a person."""
    return site.ward.wait(site.ward.submit(WorkupRequest(case=case, **options)))


def prompt_of(site, job):
    return site.ada.evidence(job).jobs[0].request["messages"][-1]["content"]
