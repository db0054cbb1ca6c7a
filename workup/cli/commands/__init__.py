"""Each command's options. A command imports what it needs when it runs, so that `--help` answers at once."""
