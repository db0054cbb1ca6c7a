"""Turns logits into tokens, text and a validated answer. This package does not import torch."""
