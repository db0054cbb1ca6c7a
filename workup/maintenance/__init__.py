"""Looks after stored data: the start, the import of earlier formats, scrubs, key rotation and backups."""
