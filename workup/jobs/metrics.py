"""The counters that an ended job adds to. They are in the database, so every API process reports the same values."""

from dataclasses import dataclass

BUCKETS = {
    "job_seconds": (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000),
    "first_token_seconds": (0.03, 0.1, 0.3, 1, 3, 10, 30, 100),
    "tokens_per_second": (1, 3, 10, 20, 30, 50, 100, 200, 500),
}
# An erased job's token counts are rounded up to a multiple of this.
_ERASED_TOKEN_MULTIPLE = 256


@dataclass(frozen=True)
class Sample:
    stage: str
    status: str
    error_code: str | None
    # The time until the job ended, measured from entering the queue and from its latest claim.
    seconds: float
    running_seconds: float
    # Measured from the claim.
    first_token_seconds: float | None
    prompt_tokens: int
    generated_tokens: int


def erasure_padding(prompt_tokens: int, generated_tokens: int) -> dict[str, float]:
    """Rounds up an erased job's token counts. Otherwise subtracting the other jobs from the total would reveal them."""
    return {
        "tokens|prompt": -prompt_tokens % _ERASED_TOKEN_MULTIPLE,
        "tokens|generated": -generated_tokens % _ERASED_TOKEN_MULTIPLE,
    }


def counter_increments(sample: Sample) -> dict[str, float]:
    """Returns what to add to each counter. A counter's name is its metric and label values, joined by `|`."""
    added: dict[str, float] = {f"jobs|{sample.stage}|{sample.status}": 1}
    added |= {"tokens|prompt": sample.prompt_tokens, "tokens|generated": sample.generated_tokens}
    if sample.error_code:
        return {**added, f"failures|{sample.error_code}": 1}
    observed = {"job_seconds": sample.seconds}
    if sample.first_token_seconds is not None:
        observed["first_token_seconds"] = sample.first_token_seconds
        if sample.generated_tokens > 1 and (decoding := sample.running_seconds - sample.first_token_seconds) > 0:
            observed["tokens_per_second"] = (sample.generated_tokens - 1) / decoding
    for name, value in observed.items():
        bucket = next((bound for bound in BUCKETS[name] if value <= bound), "+Inf")
        added |= {f"{name}|{bucket}": 1, f"{name}|sum": value}
    return added
