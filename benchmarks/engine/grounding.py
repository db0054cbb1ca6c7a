"""What quotes and a long list add to a token's time."""

import json
import random
import re
import time
from typing import Any

from workup.schemas import grammar
from workup.schemas.grounding_constraints import GroundingConstraints
from workup.stages import StageConfig
from workup.types import QuoteSource
from workup_worker.engine import load_engine
from workup_worker.engine.decode.constraint import GrammarConstraint

from .workload import Workload

_ENTRIES, _SOURCE_CHARACTERS, _JOBS = 70_000, 10_000, 4
_STRINGS = {"quotes": {"x-quote": "words", "maxLength": 120}, "list": {"x-list": "codes"}}


def cost(workload: Workload) -> dict[str, Any]:
    """Jobs run singly with no drafts. Their tokens are then masked again, with and without the marks.

    That is the most that a job can pay, since a greedy one makes a mask only where its best token is barred.
    """
    text, chance = " ".join(json.dumps(case.request["case"]) for case in workload.cases), random.Random(0)
    words = sorted(set(re.findall(r"[a-z]{4,}", text)))
    entries = [
        f"{chance.choice('ABCDEGHIJK')}{at / 1000:06.3f} {' '.join(chance.sample(words, 6))}" for at in range(_ENTRIES)
    ]
    stage_config = StageConfig(
        chain=workload.stage_config.chain, stages=workload.stage_config.stages, lists={"codes": entries}
    )
    began = time.perf_counter()
    codes = stage_config.compiled_lists["codes"]
    found: dict[str, Any] = {"compiling_the_list_seconds": round(time.perf_counter() - began, 2)}
    engine = load_engine(workload.settings(runner="fast", slots=1, drafts=False), stage_config)
    sources = [QuoteSource(name="case", text=text[:_SOURCE_CHARACTERS])]
    for name, string in _STRINGS.items():
        schema = {
            "type": "array",
            "items": {"type": "string", **string},
            "minItems": 4,
            "maxItems": 4,
            "uniqueItems": True,
        }
        changes = {
            "stage": "base",
            "json_schema": json.dumps(schema),
            "sources": sources,
            "lists": {"codes": codes.sha256},
        }
        tokens, writing, masking = 0, 0.0, {True: 0.0, False: 0.0}
        for job in (each.model_copy(update=changes) for each in workload.jobs[::4][:_JOBS]):
            engine.add(sequence := engine.prepare(job))
            while not sequence.generated_tokens:
                engine.step()
            began = time.perf_counter()
            while engine.busy:
                engine.step()
            writing, tokens = writing + time.perf_counter() - began, tokens + sequence.generated_tokens - 1
            rules = grammar.of_schema(job.json_schema)
            for marked in masking:
                began = time.perf_counter()
                grounds = (
                    GroundingConstraints(rules.marks, sources, {"codes": codes.phrases})
                    if marked and rules.marks
                    else None
                )
                constraint = GrammarConstraint(engine.preparer.vocabulary, rules, grounds)
                for token in sequence.tokens[sequence.prompt_tokens :]:
                    constraint.allowed()
                    constraint.accept(token)
                masking[marked] += time.perf_counter() - began
        added = masking[True] - masking[False]
        found[name] = {
            "tokens": tokens,
            "token_ms": round(1000 * writing / tokens, 1),
            "added_ms": round(1000 * added / tokens, 2),
        }
    return found
