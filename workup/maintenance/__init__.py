"""Maintains stored data: start-up checks, the import of earlier formats, scrubs, key rotation and backups."""
