"""Chats as data sets hold them: written into a cell, and ending with the answer that the model is to give."""

import ast
import json
import re
import warnings
from typing import Any

from workup.types import NotJson, strict_json

_OPENS_AS_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
_ANSWERED = re.compile(r"(.*\[/INST\])((?:(?!\[/?INST\]).)*)</s>\s*", re.DOTALL)


def is_chat(cell: str) -> bool:
    return bool(_OPENS_AS_CHAT.match(cell))


def structure_in(cell: str) -> Any:
    """JSON, or Python's notation, in which pandas saves a list or a dict. Raises `NotJson`."""
    try:
        return strict_json.loads(cell)
    except NotJson as not_json:
        try:
            with warnings.catch_warnings(action="ignore"):
                # NumPy, whose arrays come from Parquet, parts items by a line break, which no string of its holds.
                return strict_json.loads(json.dumps(ast.literal_eval(cell.replace("}\n {", "}, {"))))
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            raise not_json from None


def without_answer(prompt: str | list[Any]) -> tuple[str | list[Any], Any]:
    """What is asked, and the answer that followed it, if any did."""
    if isinstance(prompt, str):
        # Text after [/INST] that has no end token is a start, for the model to go on from.
        found = _ANSWERED.fullmatch(prompt) if prompt.rstrip().endswith("</s>") else None
        return (found[1], found[2]) if found else (prompt, None)
    end = len(prompt)
    while end and isinstance(prompt[end - 1], dict) and prompt[end - 1].get("role") == "assistant":
        end -= 1
    return prompt[:end], "\n".join(filter(None, map(_text, prompt[end:]))) or None


def answer_text(answer: Any) -> Any:
    """An answer that is given as the assistant's turns is their text."""
    if answer and isinstance(answer, list):
        asked, text = without_answer(answer)
        return answer if asked else text
    return answer


def _text(turn: dict[str, Any]) -> str:
    content = turn.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "\n".join(str(part["text"]) for part in content)
    return "" if content is None else content if isinstance(content, str) else strict_json.dumps(content)
