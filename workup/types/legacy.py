"""Stage rules of the single-process service that Workup replaced. Its callers and adapters still rely on them."""

# The default stage. It may run with no adapter. Its adapter is the first place to look for the base model and the
# tokenizer.
HPI = "hpi"
# With `response_format: auto`, a prompt to that stage with a token limit up to this gets free text, not JSON.
_TEXT_TOKENS = 200
_MIN_NEW_TOKENS = {HPI: 300, "pe": 200, "ddx": 350, "cdf": 300}


def wants_text(stage: str, limit: int | None) -> bool:
    return stage == HPI and limit is not None and limit <= _TEXT_TOKENS


def min_new_tokens(stage: str) -> int:
    """For how many tokens the end-of-sequence token is suppressed in JSON that no grammar constrains."""
    return _MIN_NEW_TOKENS.get(stage, 64)
