"""The model's own log-probabilities, from the server.

Those that vLLM reports while it follows a grammar are taken after the grammar's mask. So a constrained output is scored
afterwards, as a prompt.
"""

from collections.abc import Callable
from typing import NamedTuple

from workup.errors import JobError
from workup.types import Logprob, TokenLogprob
from workup_worker.engine.decode.logprobs import describe_token
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.vllm.client import Body, Choice
from workup_worker.engine.vllm.parameters import GREEDY

# Sends a request to the job's model.
SendRequest = Callable[[Body], Choice]


class Scores(NamedTuple):
    """The log-probabilities at one position: of the token that is there, and of the likeliest tokens, best first."""

    token: int
    logprob: float
    likeliest: dict[int, float]

    def reported(self, vocabulary: Vocabulary, alternatives: int) -> TokenLogprob:
        def entry(token: int, logprob: float) -> Logprob:
            return Logprob(**describe_token(vocabulary, token).model_dump(include={"token", "bytes"}), logprob=logprob)

        top = [entry(*each) for each in self.likeliest.items() if each[0] < vocabulary.size][:alternatives]
        return TokenLogprob(**dict(entry(self.token, self.logprob)), top_logprobs=top)


def read(choice: Choice, tokens: list[int], count: int) -> list[Scores]:
    """Reads the scores of `tokens`, which are the last that the choice covers. `count` is the requested `logprobs`."""
    rows = choice.logprobs.top_logprobs[-len(tokens) :] if choice.logprobs and tokens else []
    found = []
    try:
        for token, row in zip(tokens, rows, strict=True):
            by_id = {int(name.removeprefix("token_id:")): value for name, value in (row or {}).items()}
            ranked = sorted(by_id.items(), key=lambda each: (-each[1], each[0]))
            found.append(Scores(token, by_id[token], dict(ranked[:count])))
    except (ValueError, KeyError):
        raise JobError("generation_failed", "The vLLM server's log-probabilities do not fit the tokens.") from None
    return found


def score(send: SendRequest, tokens: list[int], count: int) -> list[Scores]:
    """Scores each token after the first.

    The last is forced instead of sent, because a prompt may not fill the context.
    """
    if len(tokens) < 2:
        return []
    body = {**GREEDY, "prompt": tokens[:-1], "allowed_token_ids": tokens[-1:], "echo": True, "logprobs": count}
    return read(send(body), tokens[1:], count)
