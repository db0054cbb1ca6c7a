"""Tells a listed address that a job or a work-up has ended, as Standard Webhooks specifies."""
