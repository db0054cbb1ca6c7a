"""The ledger's entries, its signed head and evidence files. Checking them needs no server. See docs/audit.md."""
