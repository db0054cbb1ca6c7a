"""Extracts the text of letters, which are attached PDF, DOCX or text files.

Nothing visible is dropped silently: it is extracted, mentioned in a note, or causes the file to be refused. `reader` is
the entry point. It opens PDF and DOCX files in a subprocess, `extractor`.
"""
