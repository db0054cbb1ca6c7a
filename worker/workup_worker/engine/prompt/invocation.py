"""Activated LoRA: where in a prompt an adapter starts to apply."""

from workup.errors import JobError
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.sequence import Prompt


def find_invocation(prompt: Prompt, invocation: list[int]) -> int | None:
    """Returns the position of its last occurrence, as PEFT does. Placeholders for embeddings do not count."""
    tokens, size = list(prompt.tokens), len(invocation)
    for position in prompt.media.positions if prompt.media else ():
        tokens[position] = -1
    starts = range(len(tokens) - size, -1, -1)
    return next((at for at in starts if tokens[at] == invocation[0] and tokens[at : at + size] == invocation), None)


def missing_invocation_error(stage: str, invocation: list[int], vocabulary: Vocabulary) -> JobError:
    text = b"".join(map(vocabulary.spelling, invocation)).decode(errors="replace")
    return JobError(
        "no_invocation",
        f"The {stage} adapter applies only from its invocation, {text!r} (tokens {invocation}), and the prompt does "
        "not have those tokens. Add the text to the prompt. The same text may split into other tokens after a space "
        "or punctuation.",
    )
