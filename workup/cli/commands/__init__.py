"""The commands and their options. Each imports what it needs only when it runs, so that `--help` is fast."""
