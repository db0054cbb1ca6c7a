"""Readers and writers of users' files: a case, rows of JSON, CSV or a workbook, and the media that rows name."""
