"""From the settings to weights, adapters and a tokenizer."""
