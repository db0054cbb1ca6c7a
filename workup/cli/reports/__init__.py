"""What `workup batch` and `workup compare` print: their progress and their results."""
