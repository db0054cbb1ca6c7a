"""A site whose stages interview, wait for findings and fan out, with a receiver for its webhooks."""

from contextlib import contextmanager

from tests.support.receiver import Receiver
from tests.support.site import STAGE_FILE, Site

# The default chain has no interview, and waits for nothing.
EXTRA_STAGES = r"""
[chains]
visit = ["ask", "hpi", "ddx"]
chat = ["talk", "hpi"]
branches = ["ddx", "test", "refer", "merge"]
triaged = ["ddx", "triage", "refer", "cdf"]
cited = ["ask", "cite"]
maybe = ["hpi", "refer", "examine"]

[stages.ask]
title = "Interview"
adapter = "base"
interview = { max_turns = 3 }
on_cut = "report"
schema.type = "object"
schema.required = ["question"]
schema.additionalProperties = false
schema.properties.question = { type = "string", pattern = '^[a-z]{4,8}\?$' }

[stages.talk]
adapter = "base"
interview = { max_turns = 3 }
format = "text"
max_new_tokens = 8
on_limit = "close"

[stages.test]
adapter = "base"
for_each = "ddx.differential"
template = "Test for {{ item }}"
confidence = true
schema = { enum = [{ order = "ecg" }, { order = "scan" }] }

[stages.triage]
title = "Triage"
adapter = "base"
for_each = "ddx.differential"
template = "How urgent is {{ item }}?"
review = { when = "item == 'angina'" }
schema.type = "object"
schema.required = ["within"]
schema.additionalProperties = false
schema.properties.within = { type = "string", pattern = '^[1-9] hours$' }

[stages.cite]
title = "Findings"
adapter = "base"
on_cut = "report"
schema = { type = "array", minItems = 1, maxItems = 3, items = { type = "string", maxLength = 24, x-quote = "words" } }

[stages.refer]
adapter = "base"
when = "false"

[stages.merge]
adapter = "base"
template = "Ordered: {{ test | map(attribute='order') | join('+') }} of {{ test }}"
choices = ["home", "admit"]

[stages.examine]
adapter = "base"
when = "hpi.complaint"
needs_input = true
choices = ["well", "ill"]
"""


@contextmanager
def visit_site(folder, base):
    text = STAGE_FILE.read_text().replace("[stages.ddx]\n", '[stages.ddx]\nneeds_input = ["visit"]\n')
    (file := folder / "stages.toml").write_text(text + EXTRA_STAGES)
    with Receiver() as receiver, Site(folder, base, WORKUP_STAGES=str(file), **receiver.settings("/200")) as site:
        site.receiver = receiver
        site.start_api()
        site.start_worker(WORKUP_SLOTS="4")
        yield site
        receiver.shutdown()
