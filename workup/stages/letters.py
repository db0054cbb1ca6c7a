"""Puts the text of attached letters into a prompt."""

from itertools import count
from typing import Any

from workup.types import Letter, Message


def letter_prompt_text(letter: Letter) -> str:
    """The file's name is left out, so that renaming a file never changes an output."""
    notes = "".join(f"[Note: {note}]\n" for note in letter.notes)
    return f"[Attachment {letter.attachment}]\n{letter.text}\n{notes}[End of attachment {letter.attachment}]"


def inline_letters(messages: list[Message], letters: list[Letter]) -> list[Message]:
    """Replaces each letter's file with its text. A message that then has only text gets a string as its content."""
    texts, numbers = {letter.attachment: letter_prompt_text(letter) for letter in letters}, count(1)

    def replaced(part: dict[str, Any]) -> dict[str, Any]:
        text = None if part["type"] == "text" else texts.get(next(numbers))
        return part if text is None else {"type": "text", "text": text}

    found = []
    for message in messages:
        if isinstance(message.content, list) and (parts := list(map(replaced, message.content))) != message.content:
            message = message.model_copy(update={"content": parts})
            message = message if message.media else message.model_copy(update={"content": message.text})
        found.append(message)
    return found
