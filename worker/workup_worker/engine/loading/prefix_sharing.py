"""Checks that a stage file lets its activated adapters share the cache of the case."""

from datetime import UTC, datetime
from typing import NamedTuple

from workup.errors import JobError
from workup.stages import StageConfig, StageContext, adapt_to_engine, resolve_generation
from workup.types import JobRequest
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.prompt.invocation import find_invocation, missing_invocation_error
from workup_worker.engine.sequence import Prompt

# These sample cases differ only at the end, so their two prompts first differ where the case ends.
_CASES = "A patient has had a cough for three days", "A patient has had a cough for three weeks"


class _Layout(NamedTuple):
    """Where the case and the invocation lie in one stage's prompt."""

    # The prompt's tokens up to the end of the case. None if it does not hold the case.
    through_case: list[int] | None
    invocation_at: int | None


def prefix_sharing_warnings(stage_config: StageConfig, preparer: Preparer) -> list[str]:
    """Renders each stage that has an activated adapter, in each stage chain."""
    found: list[str] = []
    for chain in (stage_config.chain, *stage_config.chains.values(), *([stage] for stage in stage_config.stages)):
        first: tuple[str, list[int]] | None = None
        for place, stage in enumerate(chain):
            invocation = preparer.info.invocations.get(stage)
            if not invocation or not (layout := _layout(stage_config, preparer, stage, chain[:place], invocation)):
                continue
            if layout.invocation_at is None:
                found.append(missing_invocation_error(stage, invocation, preparer.vocabulary).message)
            elif layout.through_case is None:
                continue
            elif layout.invocation_at < len(layout.through_case):
                found.append(
                    f"The {stage} stage reads the case again, because its adapter's invocation comes before the "
                    "case. Move the invocation after {{ case }}."
                )
            elif (first := first or (stage, layout.through_case))[1] != layout.through_case:
                found.append(
                    f"The {stage} stage reads the case again, because its prompt starts differently from that of "
                    f"{first[0]}. Give both the same `system`, and the same text before {{{{ case }}}}."
                )
    return list(dict.fromkeys(found))


def _layout(
    stage_config: StageConfig, preparer: Preparer, stage: str, earlier: list[str], invocation: list[int]
) -> _Layout | None:
    """Returns None if the stage cannot be rendered without real outputs."""

    def render(case: str) -> Prompt:
        request, context = JobRequest(stage=stage), StageContext(case, dict.fromkeys(earlier, "{}"))
        generation = resolve_generation(request, stage_config, context, preparer.info.compat)
        return preparer.renderer.render(
            adapt_to_engine(generation, request, stage_config, preparer.info, datetime.now(UTC).date())
        )

    try:
        one, other = map(render, _CASES)
    except JobError:
        return None
    end = next((at for at, pair in enumerate(zip(one.tokens, other.tokens, strict=False)) if pair[0] != pair[1]), None)
    return _Layout(None if end is None else one.tokens[:end], find_invocation(one, invocation))
