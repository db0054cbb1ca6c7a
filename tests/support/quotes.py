"""What `x-quote` accepts, asked as the check of an output asks it."""

from workup.schemas.grounds import Grounds
from workup.schemas.marks import Marks
from workup.types import Source


def grounds_of(schema, *texts):
    return Grounds(Marks(schema), [Source(name="case", turn=at, text=text) for at, text in enumerate(texts)], {})


def accepted(kind, text, candidates):
    grounds = grounds_of({"x-quote": kind}, text)
    return [each for each in candidates if not any(grounds.ungrounded(each))]
