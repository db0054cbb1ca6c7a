"""The fast runner: many sequences in a step, over a paged cache."""
