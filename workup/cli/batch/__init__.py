"""Files of rows as jobs, taken a row at a time, and resumable after a kill. See docs/guides/batch.md.

file → `reader` → `rows` (requests) → `backlog` (jobs) → `results` → `journal` → `output` and `summary`

The journal holds only our columns. The input is read again for its own when the output is written.
"""
