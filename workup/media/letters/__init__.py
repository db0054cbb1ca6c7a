"""Reads an attached PDF, DOCX or text file as text. What a reader of the file would see is kept, noted or refused.

`reader` is the entry point. It opens PDF and DOCX files in the subprocess `extractor`.
"""
