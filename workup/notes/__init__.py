"""A work-up's note, as Markdown, as HTML and as a FHIR Bundle. See docs/guides/notes.md."""
