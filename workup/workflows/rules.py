"""Finds the review rules for a work-up or a canvas: those of its own release, and those of the default release."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workup.db import Transaction
from workup.errors import JobError, WorkupError
from workup.jobs import JobRecord
from workup.releases import catalog
from workup.stages import Stage, expressions
from workup.types import INITIAL_RELEASE, HoldReason, ReleasePin, Result, ReviewRules
from workup.types.review import ReviewConditions, ReviewRule, hold_reasons

_IN_FORCE = """
    SELECT DISTINCT sha256 FROM wu_releases r
    WHERE (id = :id OR name IN :names) AND EXISTS (SELECT 1 FROM wu_definitions d WHERE d.sha256 = r.sha256)"""


@dataclass(frozen=True)
class ReleaseOutline:
    """What a release says about the order of stages and their review."""

    chain: Sequence[str]
    chains: Mapping[str, Sequence[str]]
    stages: Mapping[str, Stage]

    @property
    def rules(self) -> dict[str, ReviewRule]:
        return {name: stage.review for name, stage in self.stages.items() if stage.review}


# A cache by release hash. Outlines are small and never change, so nothing is evicted.
_outlines: dict[str, ReleaseOutline] = {}


def release_hashes_in_force(tx: Transaction, release_id: int | None) -> list[str]:
    """Returns the hashes of this release and of the default. There are none until a worker has loaded its model."""
    names = [tx.setting("default_release") or "", *([] if release_id else [INITIAL_RELEASE])]
    return tx.column(_IN_FORCE, id=release_id or 0, names=names)


def outlines_of(tx: Transaction, hashes: Sequence[str]) -> list[ReleaseOutline]:
    for sha256 in set(hashes) - _outlines.keys():
        found = catalog.definition(tx, ReleasePin(sha256[:12], sha256))
        _outlines[sha256] = ReleaseOutline(found.chain, found.chains, found.stages)
    return [_outlines[sha256] for sha256 in hashes]


def by_stage(outlines: Sequence[ReleaseOutline]) -> ReviewRules:
    return merge_rules(*({stage: [rule] for stage, rule in each.rules.items()} for each in outlines))


def for_stages(
    outlines: Sequence[ReleaseOutline],
    chain: str | None,
    stages: Sequence[str],
    optional: Sequence[str],
    skipped: Mapping[str, Stage],
) -> ReviewRules:
    """Returns the rules for a work-up of these stages.

    A work-up must not avoid review by leaving out a stage that asks for it. If the caller could have asked for that
    stage, it is in `optional`, and this raises. Otherwise its rule cannot be evaluated, so the next stage is always
    held. `skipped` has the work-up's own definition of each stage that it skipped.
    """
    stages = [stage for stage in stages if stage not in skipped]
    found = [{stage: rules for stage, rules in by_stage(outlines).items() if stage in stages}]
    for outline in outlines:
        order = outline.chains.get(chain or "", outline.chain)
        for place, left_out in enumerate(order):
            beyond = next((stage for stage in stages if stage not in order[:place]), None)
            if beyond is None or left_out in stages or left_out not in outline.rules:
                continue
            if left_out in skipped and _has_same_condition(skipped[left_out], outline.stages[left_out]):
                continue
            if left_out in optional and beyond in optional[optional.index(left_out) :]:
                message = (
                    f"The stage {left_out} asks for review, so {beyond} cannot run without it. Add it to `stages`."
                )
                raise WorkupError("review_needed", message)
            found.append({beyond: ["always"]})
    return merge_rules(*found)


def _has_same_condition(own: Stage, other: Stage) -> bool:
    """A stage that asks for review may be skipped only by the condition that the same stage file gives it."""
    return not own.interview and (own.when, own.for_each) == (other.when, other.for_each) != (None, None)


def merge_rules(*several: ReviewRules) -> ReviewRules:
    found: ReviewRules = {}
    for stage, rules in (item for each in several for item in each.items()):
        found[stage] = [*found.get(stage, ()), *(rule for rule in rules if rule not in found.get(stage, ()))]
    return found


def evaluate(
    rules: ReviewRules,
    stage: str,
    result: Result,
    variables: Callable[[], Mapping[str, Any]],
    own: ReviewRule | None = None,
) -> list[HoldReason]:
    """Returns why these rules hold an output for review.

    A condition that cannot be evaluated holds the output. If it is in the work-up's `own` rule, this raises instead.
    """
    found: list[HoldReason] = []
    for rule in rules.get(stage, ()):
        found += hold_reasons(rule, result)
        if isinstance(rule, ReviewConditions) and rule.when:
            try:
                applies = expressions.is_true(rule.when, variables(), f"stages.{stage}.review.when")
            except JobError:
                if rule == own:
                    raise
                applies = True
            found += ["condition"] if applies else []
    return list(dict.fromkeys(found))


def canvas_holds(tx: Transaction, job: JobRecord, result: Result, reader: JobRecord | None = None) -> list[HoldReason]:
    """Applies the rules of the job's release, of the default release, and of the release of the job that reads it."""
    hashes = release_hashes_in_force(tx, job.release_id) + (
        release_hashes_in_force(tx, reader.release_id) if reader else []
    )
    own = {job.stage: result.text if result.json is None else result.json}
    return evaluate(by_stage(outlines_of(tx, hashes)), job.stage, result, lambda: own)


def require_reviewed_source(tx: Transaction, reader: JobRecord, source: JobRecord, result: Result) -> None:
    """Fails a canvas stage whose source needs review, because a canvas cannot wait for a reviewer as a work-up can."""
    if source.rejected:
        raise JobError("review_needed", f"This stage draws on job {source.id}, whose work-up was rejected.")
    if not source.signatures and (source.held or canvas_holds(tx, source, result, reader)):
        message = f"This stage draws on the {source.stage} output of job {source.id}, which needs a signature."
        raise JobError("review_needed", f"{message} Run the case as a work-up, which waits for one.")
