"""Looks after stored data: its setup and migration, the drain to the archive, scrubs, key rotation and backups.

The API and the operator's commands use it. Workers and canvas programs need only the store.
"""

from .keeper import Keeper
