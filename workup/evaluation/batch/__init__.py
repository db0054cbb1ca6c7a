"""Files of rows as jobs, taken a row at a time, and resumable after a kill. See docs/guides/batch.md.

file → `datasets.reader` → `rows` (requests) → `backlog` (jobs) → `results` → `journal` → `datasets.writer`, `metrics`

The journal holds only our columns. The input is read again for its own when the output is written.
"""
