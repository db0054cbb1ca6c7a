"""`python -m workup` is the `workup` command."""

from workup.cli import main

main()
