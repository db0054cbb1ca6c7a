"""Runs many rows or cases through a server and scores the outputs: `batch` on one release, `compare` on two.

Nothing here prints. Progress and remarks go to a `reporting.Reporter`.
"""
