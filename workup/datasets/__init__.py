"""Reads and writes users' files: a case, rows of JSON, CSV or a workbook, and the attachments that rows name."""
