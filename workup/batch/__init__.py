"""Files of rows as jobs, in constant memory, and resumable after a kill. See docs/batch.md.

file → `records` → `rows` (requests) → `backlog` (jobs) → `results` → `journal` → `output` and `scores`
"""
