"""`workup COMMAND --help` describes every command, argument and option."""

import typer

from workup.cli import app


def commands(command, name="workup"):
    yield name, command
    for child_name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {child_name}")


def test_every_command_and_parameter_has_help():
    found = dict(commands(typer.main.get_command(app)))
    assert "workup ledger verify" in found
    assert [name for name, command in found.items() if not command.help] == []
    assert [(name, each.name) for name, command in found.items() for each in command.params if not each.help] == []
