"""From logits to tokens, text and a checked answer. No torch."""
