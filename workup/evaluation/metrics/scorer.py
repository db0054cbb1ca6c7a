"""Compares each field of a row's output with its answer. Every score of `batch` and `compare` is built on this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from workup.datasets.records import OutputRow
from workup.evaluation.answers import (
    ABSENT,
    FieldPath,
    as_text,
    normalize_answer,
    normalize_with_numbers,
    parse_if_json,
    value_at,
)
from workup.evaluation.labels import to_label
from workup.evaluation.options import BatchOptions
from workup.schemas.traversal import json_pointer

# An object's keys may be data, so the number of different fields has no natural limit. Above this many, each object is
# scored as one value.
MAX_FIELDS = 500


@dataclass(frozen=True)
class Judgement:
    """One field's comparison: a single answer against a value or a ranked list, or with `is_list` two sets of items."""

    is_list: bool
    # The expected items as they were written, keyed by their normal form.
    wanted: dict[str, Any]
    # The same for the output's items, and their normal forms in order. A failed row has none.
    written: dict[str, Any]
    ranked: list[str]

    @property
    def is_right(self) -> bool:
        return self.wanted.keys() == (self.written.keys() if self.is_list else set(self.ranked[:1]))

    @property
    def rank(self) -> int | None:
        """The index of a single answer in the ranked output, from 0."""
        return next((place for place, each in enumerate(self.ranked) if each in self.wanted), None)

    @property
    def matched(self) -> int:
        return len(self.wanted.keys() & self.written.keys())

    @property
    def omitted(self) -> list[Any]:
        return [item for form, item in self.wanted.items() if form not in self.written]

    @property
    def invented(self) -> list[Any]:
        return [item for form, item in self.written.items() if form not in self.wanted]


class Scorer:
    def __init__(self, results: Iterable[OutputRow], options: BatchOptions) -> None:
        """Scans all the rows first, so that each field is treated the same way in every row, including failed ones."""
        self.options = options
        # The keys of each stage's outputs, in the order of the chain.
        self._stages: dict[str, set[str]] = {stage: set() for stage in options.stages or ()}
        self._in_answers: set[FieldPath] = set()
        for result in results:
            self._record_output(result)
        for splits_objects in True, False:
            self._splits_objects = splits_objects
            self._lists: set[FieldPath] = set()
            # Objects in a list are compared on the keys that the answers give.
            self._item_keys: defaultdict[FieldPath, set[str]] = defaultdict(set)
            self._paths: set[FieldPath] = set()
            if all(map(self._record_answer, results)):
                break

    @property
    def has_fields(self) -> bool:
        """Whether more than one value is scored in each row."""
        return len(self._paths) > 1 or bool(self._lists)

    @property
    def has_lists(self) -> bool:
        return bool(self._lists)

    def judge(self, result: OutputRow) -> dict[str, Judgement]:
        """Judgements by JSON Pointer, which for a work-up starts with the stage. Empty if the row has no answer."""
        return {json_pointer(*path): self._judge(result, path, answer) for path, answer in self._answers(result)}

    def is_right(self, result: OutputRow) -> bool | None:
        """Whether the output matches every field of the answer. None if the row has no answer."""
        found = self.judge(result).values()
        return not result["error"] and all(each.is_right for each in found) if found else None

    def mistakes(self, result: OutputRow) -> OutputRow:
        """The columns that list a row's omitted and invented items."""
        lists = {place: each for place, each in self.judge(result).items() if each.is_list}
        return {
            "omitted": {place: each.omitted for place, each in lists.items() if each.omitted},
            "invented": {place: each.invented for place, each in lists.items() if each.invented},
        }

    def normal_form(self, value: Any) -> str:
        labels = self.options.labels
        return normalize_answer(to_label(as_text(value), labels)) if labels else normalize_with_numbers(value)

    def _record_output(self, result: OutputRow) -> None:
        outputs = result.get("outputs") or {}
        for stage in result.get("jobs") or outputs if self.options.workup else ():
            keys = self._stages.setdefault(stage, set())
            if isinstance(output := outputs.get(stage), dict) and len(keys) < MAX_FIELDS:
                keys.update(output)
        answer = parse_if_json(result["ground_truth_response"])
        self._in_answers.update(
            path for path in self.options.paths if self.options.answer_at(answer, path) is not ABSENT
        )

    def _record_answer(self, result: OutputRow) -> bool:
        """Records the answer's fields, and returns whether their number is still within the limit."""
        for path, answer in self._answers(result):
            self._paths.add(path)
            if isinstance(answer, list):
                self._lists.add(path)
                self._item_keys[path].update(key for item in answer if isinstance(item, dict) for key in item)
        return len(self._paths) <= MAX_FIELDS or not self._splits_objects

    def _answers(self, result: OutputRow) -> Iterator[tuple[FieldPath, Any]]:
        if (given := result["ground_truth_response"]) is None:
            return
        answer, paths = given if self.options.labels else parse_if_json(given), self.options.paths
        for path in paths:
            found = self.options.answer_at(answer, path)
            # If only one field is scored, the answer may be just that field's value.
            if found is ABSENT and len(paths) == 1 and not (isinstance(answer, dict) and self._in_answers):
                found = answer
            if found is not ABSENT:
                yield from self._leaves(path, found)
        if not paths:
            yield from self._answers_by_stage(result, answer) if self.options.workup else self._leaves((), answer)

    def _answers_by_stage(self, result: OutputRow, answer: Any) -> Iterator[tuple[FieldPath, Any]]:
        """An answer has an output for each stage, or is the output of the last stage that has any of its keys."""
        keys = answer.keys() if isinstance(answer, dict) else set()
        alike = [stage for stage, known in self._stages.items() if not known.isdisjoint(keys)]
        if keys and keys <= self._stages.keys() and not any(keys <= self._stages[stage] for stage in alike):
            for stage, own in answer.items():
                yield from self._leaves((stage,), parse_if_json(own))
            return
        ran = None if result["error"] else result.get("outputs")
        yield from self._leaves(tuple((alike or list(ran or self._stages))[-1:]), answer)

    def _leaves(self, path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
        """A list counts as one field, whatever its items hold."""
        if isinstance(value, dict) and value and self._splits_objects:
            for key, member in value.items():
                yield from self._leaves((*path, key), member)
        else:
            yield path, value

    def _judge(self, result: OutputRow, path: FieldPath, answer: Any) -> Judgement:
        output, is_list = self._output(result, path), path in self._lists
        if is_list:
            wanted, written = _items(answer), _items(output)
        else:
            # An output that omits a field is right if the answer for that field is null.
            output = None if output is ABSENT and answer is None and not result["error"] else output
            wanted, written = [answer], [] if output is ABSENT else output if isinstance(output, list) else [output]
        ranked = [self.normal_form(self._trimmed(path, item)) for item in written]
        forms = map(self.normal_form, wanted)
        return Judgement(
            is_list, dict(zip(forms, wanted, strict=True)), dict(zip(ranked, written, strict=True)), ranked
        )

    def _output(self, result: OutputRow, path: FieldPath) -> Any:
        if result["error"]:
            return ABSENT
        if self.options.workup:
            return value_at(result["outputs"], path)
        return result["model_output"] if self.options.labels else value_at(parse_if_json(result["model_output"]), path)

    def _trimmed(self, path: FieldPath, item: Any) -> Any:
        keys = self._item_keys.get(path)
        return {key: value for key, value in item.items() if key in keys} if keys and isinstance(item, dict) else item


def is_unreadable(result: OutputRow) -> bool:
    """Whether the input row could not be read. It may have had an answer, so it counts as wrong."""
    return result["prompt"] is None and result["ground_truth_response"] is None


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None or value is ABSENT else [value]
