"""Finds which strings `x-quote` accepts, using the same check that an output gets."""

from workup.schemas.grounding_constraints import GroundingConstraints
from workup.schemas.marks import Marks
from workup.types import QuoteSource


def constraints_for(schema, *texts):
    return GroundingConstraints(
        Marks(schema), [QuoteSource(name="case", turn=at, text=text) for at, text in enumerate(texts)], {}
    )


def accepted(kind, text, candidates):
    constraints = constraints_for({"x-quote": kind}, text)
    return [each for each in candidates if not any(constraints.ungrounded(each))]
