"""Reports tokens with the model's own probabilities, before any penalty, grammar or temperature."""

import numpy as np

from workup.types import Logprob, PromptToken, TokenLogprob
from workup_worker.engine.decode.sampler import not_finite, ranked, top
from workup_worker.engine.decode.vocabulary import Vocabulary


def of_row(vocabulary: Vocabulary, logits: np.ndarray) -> np.ndarray:
    shifted = logits[: vocabulary.size].astype(np.float64)
    if not np.isfinite(highest := shifted.max()):
        raise not_finite()
    shifted -= highest
    return np.asarray(np.maximum(shifted - np.log(np.exp(shifted).sum()), -9999))


def scored(vocabulary: Vocabulary, token: int, logits: np.ndarray, alternatives: int) -> TokenLogprob:
    logprobs = of_row(vocabulary, logits)

    def entry(each: int) -> Logprob:
        return Logprob(**unscored(vocabulary, each).model_dump(include={"token", "bytes"}), logprob=logprobs[each])

    likeliest = ranked(logprobs, top(logprobs, alternatives))[:alternatives].tolist() if alternatives else []
    return TokenLogprob(**dict(entry(token)), top_logprobs=list(map(entry, likeliest)))


def unscored(vocabulary: Vocabulary, token: int) -> PromptToken:
    name = vocabulary.spelling(token).decode(errors="backslashreplace")
    return PromptToken(token=name, bytes=list(vocabulary.pieces[token]))
