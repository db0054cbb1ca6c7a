"""Undoes what a trainer left switched on in a tokenizer."""

from typing import Any


def drop_training_settings(tokenizer: Any) -> None:
    """Padding, truncation and BPE dropout are saved in tokenizer.json, and go with every copy of it.

    Without them a text has one encoding, and encoding changes nothing in the tokenizer.
    """
    if not tokenizer.is_fast:
        return
    backend = tokenizer.backend_tokenizer
    # A release's renderer shares the tokenizer, which cannot be changed while another thread encodes.
    if backend.padding or backend.truncation:
        backend.no_padding()
        backend.no_truncation()
    if getattr(backend.model, "dropout", None):
        backend.model.dropout = None
    # The BPE cache would keep the words of erased prompts. It is turned off, because each thread has its own cache,
    # which `_clear_cache` does not free.
    if hasattr(backend.model, "_resize_cache"):
        backend.model._resize_cache(0)
