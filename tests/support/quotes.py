"""Finds which strings `x-quote` accepts, using the same check that an output gets."""

from workup.schemas.grounds import Grounds
from workup.schemas.marks import Marks
from workup.types import Source


def grounds_of(schema, *texts):
    return Grounds(Marks(schema), [Source(name="case", turn=at, text=text) for at, text in enumerate(texts)], {})


def accepted(kind, text, candidates):
    constraints = grounds_of({"x-quote": kind}, text)
    return [each for each in candidates if not any(constraints.ungrounded(each))]
