"""PDFs, as a picture of each page. PDFium skips what it cannot draw and reports nothing, so each page is checked."""

from .pages import count_pages, read_pages
