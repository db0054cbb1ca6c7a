"""Releases on a running engine: their files on disk, their adapters in memory, and their stages."""
