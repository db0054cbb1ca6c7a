"""A success on a schema that pydantic wrote is a value that its model class accepts."""

import datetime
import enum
import json
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import Field

from tests.support.engines import engine_that_writes, job, random_engine, run
from workup.errors import JobError
from workup.schemas import grammar


class Side(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Grade(enum.IntEnum):
    MILD = 1
    SEVERE = 2


class Drug(pydantic.BaseModel):
    kind: Literal["drug"]
    side: Side


class Scan(pydantic.BaseModel):
    kind: Literal["scan"]
    grade: Grade


# As pydantic 2.12 writes it.
PATTERNED = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]}
SMALL = Annotated[int, Field(ge=1, le=9)]
# Each with a value that a model might write.
TYPES = {
    "decimal-2.12": (Annotated[Decimal, pydantic.WithJsonSchema(PATTERNED)], "12.50"),
    "date": (datetime.date, "2024-02-29"),
    "datetime": (datetime.datetime, "2024-02-29T08:30:00Z"),
    "time": (datetime.time, "08:30:00Z"),
    "timedelta": (datetime.timedelta, "P2DT3H"),
    "uuid": (uuid.UUID, "6ba7b810-9dad-11d1-80b4-00c04fd430c8"),
    "uuid4": (pydantic.UUID4, "1b4e28ba-2fa1-41d2-883f-0016d3cca427"),
    "url": (pydantic.AnyUrl, "https://example.org/a?b=1"),
    "address": (pydantic.IPvAnyAddress, "10.1.2.3"),
    "enum": (Side, "right"),
    "int-enum": (Grade, 2),
    "optional": (Side | SMALL | None, None),
    "tagged": (Annotated[Drug | Scan, Field(discriminator="kind")], {"kind": "scan", "grade": 1}),
    "enum-keys": (dict[Side, Grade], {"right": 1, "left": 2}),
    "many-keys": (dict[Literal["a", "b", "c", "d", "e"], Scan], {"d": {"kind": "scan", "grade": 1}}),
    "date-keys": (dict[datetime.date, SMALL], {"2024-01-05": 3}),
    "short-keys": (dict[Annotated[str, Field(max_length=3)], SMALL], {"abc": 3}),
    "tuple": (tuple[SMALL, Side], [3, "left"]),
    "steps": (Annotated[float, Field(gt=30, lt=45, multiple_of=0.1)], 37.3),
    "even": (Annotated[int, Field(gt=-10, le=100, multiple_of=2)], -4),
}
# Their schemas allow more than they do: any string for a Decimal, and any scheme for an HttpUrl.
LOOSE = {"decimal": (Decimal, "12.50"), "decimal-number": (Decimal, 12.5), "http": (pydantic.HttpUrl, "https://a.org/")}


def model_of(kind):
    return pydantic.create_model("Answer", __config__={"extra": "forbid"}, value=(kind, ...))


@pytest.mark.parametrize("name", TYPES | LOOSE)
def test_a_fitting_value_comes_through_unchanged(mistral_tokenizer, name):
    kind, value = (TYPES | LOOSE)[name]
    model = model_of(kind)
    result = engine_that_writes(mistral_tokenizer, json.dumps({"value": value})).generate(
        job(schema=model.model_json_schema())
    )
    assert (result.json, result.cut) == ({"value": value}, [])
    model.model_validate_json(result.text)


@pytest.mark.parametrize("name", TYPES)
def test_even_noise_gives_a_value_that_the_class_accepts_or_an_error_that_names_the_field(mistral_tokenizer, name):
    model, engine, successes = model_of(TYPES[name][0]), random_engine(mistral_tokenizer), 0
    for seed in range(6):
        asked = job(f"case {seed}", model.model_json_schema(), do_sample=True, temperature=1, seed=seed)
        last = run(engine, asked)[0][-1]
        if last.result:
            model.model_validate_json(last.result.text)
            successes += 1
        else:
            assert last.error.code == "incomplete_json" or "#/properties/value/" in last.error.message
    assert successes


def test_a_map_whose_keys_are_numbers_is_refused_by_its_field():
    with pytest.raises(JobError, match="at #/properties/value, propertyNames lists no strings"):
        grammar.check(model_of(dict[Grade, int]).model_json_schema())
