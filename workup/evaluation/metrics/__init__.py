"""Accuracy, F1, ROUGE and confidence thresholds, computed from a batch's results."""
