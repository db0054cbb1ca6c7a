"""Runs the same cases on two releases, reusing the batch's reader, journal and scores.

`cases` (a file's rows, or past work-ups) → `pairs` (both runs, and their `diff`) → the journal → `summary`
"""
