"""The fast runner, and the choice between it and the plain one. docs/engine.md says how it works."""

from workup.errors import SetupError
from workup.settings import Settings
from workup_worker.engine.backends.interface import Unsuited
from workup_worker.engine.runners.paged.build import load_fast_runner, release_memory, release_threads
from workup_worker.engine.runners.plain import PlainRunner, first_line, load_plain_model
from workup_worker.engine.types import Runner, Sources

__all__ = ["choose_runner"]


def choose_runner(settings: Settings, sources: Sources) -> tuple[Runner, str | None]:
    """The runner, and a note that says why if it is the plain one."""
    chosen = _choose(settings, sources)
    release_threads()
    return chosen


def _choose(settings: Settings, sources: Sources) -> tuple[Runner, str | None]:
    if (note := _plain_by_choice(settings, sources)) is None:
        try:
            return _checked_runner(settings, sources), None
        except SetupError:
            raise
        except Unsuited as reason:
            note = f"The fast runner is not used: {reason}."
        except Exception as error:
            note = f"The fast runner is not used: it failed to start ({type(error).__name__}: {first_line(error)})."
        release_memory()
    return PlainRunner(load_plain_model(settings, sources)), note


def _checked_runner(settings: Settings, sources: Sources) -> Runner:
    runner, verdict = load_fast_runner(settings, sources)
    if verdict.fault:
        raise Unsuited(f"it failed its self-check, as {verdict.fault}")
    return runner


def _plain_by_choice(settings: Settings, sources: Sources) -> str | None:
    if settings.compat:
        return "WORKUP_COMPAT runs the plain runner."
    if settings.runner == "plain":
        return "WORKUP_RUNNER is plain."
    if sources.spread:
        return "The fast runner is not used: the model is spread over several GPUs."
    if settings.runner == "auto" and sources.device != "cpu" and settings.slots == 1:
        return f"With one slot on {sources.device} the plain runner is the default. `workup check-device` times both."
    return None
