"""Loads the weights, adapters and tokenizer that the settings name."""
