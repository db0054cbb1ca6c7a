"""The same cases under two releases, on the batch's reader, journal and scores. See docs/guides/compare.md.

`cases` (a file's rows, or past work-ups) → `pairs` (both runs, and their `fields`) → the journal → `figures`
"""
