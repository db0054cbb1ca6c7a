"""Detects a tool call in free text, and constrains its arguments to that tool's schema until they end."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from workup.errors import JobError
from workup.schemas import grammar
from workup_worker.engine.decode.constraint import GrammarConstraint
from workup_worker.engine.decode.cuts import Cut, CutDetector
from workup_worker.engine.decode.scanner import JsonScanner
from workup_worker.engine.decode.vocabulary import Vocabulary

# These patterns are searched for in the output with its control tokens written out by name. Llama 3 has no marker, and
# begins its output with the call.
_CALL_START = re.compile(rb"\A\s*[{\[]|<\|?tool_call\|?>|\[TOOL_CALLS\]|<\|python_tag\|>")
_ARGUMENTS_START = re.compile(
    rb'"name"\s*:\s*"(?P<keyed>[\w.-]+)"\s*,\s*"(?:arguments|parameters)|(?<![\w.-])(?P<bare>[\w.-]+)\[ARGS\]'
)
_LOOK_BACK = 256
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}


class ToolCallTracker:
    def __init__(self, vocabulary: Vocabulary, tools: str) -> None:
        self._vocabulary = vocabulary
        functions = [tool.get("function", tool) for tool in json.loads(tools)]
        self._parameters = {
            str(each.get("name")): each.get("parameters") for each in functions if isinstance(each, dict)
        }
        self._written = bytearray()
        self._calling, self._searched, self._count = False, 0, 0
        # The constraint on the call that is being written.
        self.constraint: GrammarConstraint | None = None
        self._scanner, self._call_pointer = JsonScanner(False), ""
        self._cuts: CutDetector | None = None
        # The values that a schema cut short. Their JSON pointers lead into the list of calls.
        self.cut: list[Cut] = []

    def observe(self, scores: np.ndarray, picked: int) -> None:
        if self._cuts:
            self._cuts.observe(scores, picked)

    def accept(self, token: int) -> None:
        """Call this after the constraint, if there is one, has accepted the token."""
        self._written += self._vocabulary.spelling(token)
        if self.constraint:
            self._scan_arguments(self._vocabulary.pieces[token])
            return
        start = max(self._searched, len(self._written) - _LOOK_BACK)
        self._calling = self._calling or bool(_CALL_START.search(self._written, start))
        if self._calling and (found := _ARGUMENTS_START.search(self._written, start)):
            self._searched = found.end()
            if (name := (found["keyed"] or found["bare"]).decode()) in self._parameters:
                self._count += 1
                self._constrain_arguments(
                    self._parameters[name], bool(found["keyed"]), bytes(self._written[found.end() :])
                )

    def _constrain_arguments(self, parameters: Any, keyed: bool, begun: bytes) -> None:
        """`begun` is the part of the last token that follows the call's marker."""
        rules = grammar.for_arguments(_grammar_of(parameters), keyed)
        constraint, tokens = (
            GrammarConstraint(self._vocabulary, rules),
            self._vocabulary.grammar_tokenizer.tokenize_bytes(begun),
        )
        if constraint.matcher.validate_tokens(tokens) < len(tokens):
            return
        for token in tokens:
            constraint.accept(token)
        self.constraint, self._scanner = constraint, JsonScanner(False)
        self._cuts = CutDetector(self._vocabulary, constraint, self._scanner, rules.unlimited)
        self._call_pointer = f"/{self._count - 1}" + ("" if keyed else "/arguments")
        self._scan_arguments((b'{"arguments' if keyed else b"") + begun)

    def _scan_arguments(self, piece: bytes) -> None:
        self._scanner.feed(piece)
        if self._scanner.done and self._cuts:
            with suppress(ValueError):
                found = self._cuts.found_in(json.loads(self._scanner.data))
                self.cut += [Cut(self._call_pointer + pointer, is_list) for pointer, is_list in found]
            self.constraint = self._cuts = None
            self._searched = len(self._written)


def _grammar_of(parameters: Any) -> grammar.Grammar:
    """A function that is not strict may have a schema that cannot be used. Its arguments are then any object."""
    schema = {"type": "object", **parameters} if isinstance(parameters, dict) and parameters else _NO_ARGUMENTS
    with suppress(JobError):
        if schema["type"] == "object":
            return grammar.of_schema(json.dumps(schema))
    return grammar.of_schema(None)
