"""Runs each row of a file as a job or a work-up. A batch can be resumed even after it is killed.

file → `datasets.reader` → `rows` (requests) → `backlog` (jobs) → `results` → `journal` → `datasets.writer`, `metrics`

The journal holds only the result columns. The input's own columns are read again when the output is written.
"""
