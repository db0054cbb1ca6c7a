"""Runs many rows or cases through a server and scores the outputs: `batch` on one release, and `compare` on two.

Nothing here prints. Progress and messages go to a `reporting.Reporter`.
"""
