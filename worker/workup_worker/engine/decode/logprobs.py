"""Reports tokens with the model's own probabilities, before any penalty, grammar or temperature."""

import numpy as np

from workup.types import Logprob, PromptToken, TokenLogprob
from workup_worker.engine.decode.sampler import not_finite_error, sorted_by_score, top_k_tokens
from workup_worker.engine.decode.vocabulary import Vocabulary


def log_softmax(vocabulary: Vocabulary, logits: np.ndarray) -> np.ndarray:
    shifted = logits[: vocabulary.size].astype(np.float64)
    if not np.isfinite(highest := shifted.max()):
        raise not_finite_error()
    shifted -= highest
    return np.asarray(np.maximum(shifted - np.log(np.exp(shifted).sum()), -9999))


def token_logprob(vocabulary: Vocabulary, token: int, logits: np.ndarray, alternatives: int) -> TokenLogprob:
    logprobs = log_softmax(vocabulary, logits)

    def entry(each: int) -> Logprob:
        return Logprob(
            **describe_token(vocabulary, each).model_dump(include={"token", "bytes"}), logprob=logprobs[each]
        )

    likeliest = (
        sorted_by_score(logprobs, top_k_tokens(logprobs, alternatives))[:alternatives].tolist() if alternatives else []
    )
    return TokenLogprob(**dict(entry(token)), top_logprobs=list(map(entry, likeliest)))


def describe_token(vocabulary: Vocabulary, token: int) -> PromptToken:
    name = vocabulary.spelling(token).decode(errors="backslashreplace")
    return PromptToken(token=name, bytes=list(vocabulary.pieces[token]))
