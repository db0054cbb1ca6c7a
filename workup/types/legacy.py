"""The single-process service's rules for its stages, which its callers and adapters rely on."""

# The default stage. It may run with no adapter, and its adapter is asked first for the base model and the tokenizer.
HPI = "hpi"
# With `response_format: auto`, a prompt to that stage with at most this limit asks for a question, not for JSON.
_TEXT_TOKENS = 200
_MIN_NEW_TOKENS = {HPI: 300, "pe": 200, "ddx": 350, "cdf": 300}


def wants_text(stage: str, limit: int | None) -> bool:
    return stage == HPI and limit is not None and limit <= _TEXT_TOKENS


def min_new_tokens(stage: str) -> int:
    """For how long EOS is barred in JSON that no grammar constrains."""
    return _MIN_NEW_TOKENS.get(stage, 64)
