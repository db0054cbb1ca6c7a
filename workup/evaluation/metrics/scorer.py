"""Judges each field of a row's output against its answer. Every score of `batch` and `compare` is made from this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from workup.datasets.records import OutputRow
from workup.evaluation.answers import ABSENT, Path, by_value, parsed, plain, text_of, value_at
from workup.evaluation.labels import to_label
from workup.evaluation.options import BatchOptions
from workup.schemas.parts import pointer

# An object's keys may be data, so there is no end to the fields that answers can have.
# With more than this, an object is scored whole.
MOST_FIELDS = 500


@dataclass(frozen=True)
class Judgement:
    """A single answer against an output or a ranked list, or with `is_list` one set of items against another."""

    is_list: bool
    # Each item as it was written, by its normal form.
    wanted: dict[str, Any]
    # The same for the output, and its items' normal forms in their order. A failed row has none.
    written: dict[str, Any]
    ranked: list[str]

    @property
    def is_right(self) -> bool:
        return self.wanted.keys() == (self.written.keys() if self.is_list else set(self.ranked[:1]))

    @property
    def rank(self) -> int | None:
        """Of a single answer, from 0."""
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
        """It reads the rows twice, so that a field is the same thing in all of them, failed ones too."""
        self.options = options
        # The keys of each stage's outputs, in the order of the chain.
        self._stages: dict[str, set[str]] = {stage: set() for stage in options.stages or ()}
        self._in_answers: set[Path] = set()
        for result in results:
            self._note_output(result)
        for splits_objects in True, False:
            self._splits_objects = splits_objects
            self._lists: set[Path] = set()
            # Objects in a list are compared on the keys that the answers give.
            self._item_keys: defaultdict[Path, set[str]] = defaultdict(set)
            self._paths: set[Path] = set()
            if all(map(self._note_answer, results)):
                break

    @property
    def has_fields(self) -> bool:
        """Whether more is scored than one value in each row."""
        return len(self._paths) > 1 or bool(self._lists)

    @property
    def has_lists(self) -> bool:
        return bool(self._lists)

    def judge(self, result: OutputRow) -> dict[str, Judgement]:
        """By JSON Pointer, which for a work-up starts with the stage. Empty if the row has no answer."""
        return {pointer(*path): self._judge(result, path, answer) for path, answer in self._answers(result)}

    def is_right(self, result: OutputRow) -> bool | None:
        """Whether every field of its answer is. None if it has no answer."""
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
        return plain(to_label(text_of(value), labels)) if labels else by_value(value)

    def _note_output(self, result: OutputRow) -> None:
        outputs = result.get("outputs") or {}
        for stage in result.get("jobs") or outputs if self.options.workup else ():
            keys = self._stages.setdefault(stage, set())
            if isinstance(output := outputs.get(stage), dict) and len(keys) < MOST_FIELDS:
                keys.update(output)
        answer = parsed(result["ground_truth_response"])
        self._in_answers.update(
            path for path in self.options.paths if self.options.answer_at(answer, path) is not ABSENT
        )

    def _note_answer(self, result: OutputRow) -> bool:
        """Whether the fields are still within their limit."""
        for path, answer in self._answers(result):
            self._paths.add(path)
            if isinstance(answer, list):
                self._lists.add(path)
                self._item_keys[path].update(key for item in answer if isinstance(item, dict) for key in item)
        return len(self._paths) <= MOST_FIELDS or not self._splits_objects

    def _answers(self, result: OutputRow) -> Iterator[tuple[Path, Any]]:
        if (given := result["ground_truth_response"]) is None:
            return
        answer, paths = given if self.options.labels else parsed(given), self.options.paths
        for path in paths:
            found = self.options.answer_at(answer, path)
            # The answer to a single field may be only that field's value.
            if found is ABSENT and len(paths) == 1 and not (isinstance(answer, dict) and self._in_answers):
                found = answer
            if found is not ABSENT:
                yield from self._leaves(path, found)
        if not paths:
            yield from self._in_stages(result, answer) if self.options.workup else self._leaves((), answer)

    def _in_stages(self, result: OutputRow, answer: Any) -> Iterator[tuple[Path, Any]]:
        """An answer has outputs by stage, or is the output of the last stage that has any of its keys."""
        keys = answer.keys() if isinstance(answer, dict) else set()
        alike = [stage for stage, known in self._stages.items() if not known.isdisjoint(keys)]
        if keys and keys <= self._stages.keys() and not any(keys <= self._stages[stage] for stage in alike):
            for stage, own in answer.items():
                yield from self._leaves((stage,), parsed(own))
            return
        ran = None if result["error"] else result.get("outputs")
        yield from self._leaves(tuple((alike or list(ran or self._stages))[-1:]), answer)

    def _leaves(self, path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        """A list is one field, whatever its items hold."""
        if isinstance(value, dict) and value and self._splits_objects:
            for key, member in value.items():
                yield from self._leaves((*path, key), member)
        else:
            yield path, value

    def _judge(self, result: OutputRow, path: Path, answer: Any) -> Judgement:
        output, is_list = self._output(result, path), path in self._lists
        if is_list:
            wanted, written = _items(answer), _items(output)
        else:
            # A field that may be left out is right if its answer is null.
            output = None if output is ABSENT and answer is None and not result["error"] else output
            wanted, written = [answer], [] if output is ABSENT else output if isinstance(output, list) else [output]
        ranked = [self.normal_form(self._trimmed(path, item)) for item in written]
        forms = map(self.normal_form, wanted)
        return Judgement(
            is_list, dict(zip(forms, wanted, strict=True)), dict(zip(ranked, written, strict=True)), ranked
        )

    def _output(self, result: OutputRow, path: Path) -> Any:
        if result["error"]:
            return ABSENT
        if self.options.workup:
            return value_at(result["outputs"], path)
        return result["model_output"] if self.options.labels else value_at(parsed(result["model_output"]), path)

    def _trimmed(self, path: Path, item: Any) -> Any:
        keys = self._item_keys.get(path)
        return {key: value for key, value in item.items() if key in keys} if keys and isinstance(item, dict) else item


def is_unreadable(result: OutputRow) -> bool:
    """It may have had an answer, so it counts as wrong."""
    return result["prompt"] is None and result["ground_truth_response"] is None


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None or value is ABSENT else [value]
