"""Our errors. A message names the cause in our own words, and never quotes a prompt or an output."""


class WorkupError(Exception):
    """Something that the caller can act on. `code` is stable; the message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class SetupError(WorkupError):
    """A mistake in the settings, the files or the machine: one line, with the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__("setup", message)
        self.args = (message,)


class JobError(WorkupError):
    """Why a job cannot succeed. docs/jobs.md lists the codes."""
