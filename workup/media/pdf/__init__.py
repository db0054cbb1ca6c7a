"""Renders each page of a PDF as a picture. PDFium silently skips what it cannot draw, so each page is checked."""

from .pages import count_pages, read_pages
