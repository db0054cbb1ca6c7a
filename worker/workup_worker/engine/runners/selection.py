"""Chooses a worker's runner and back end. If the settings name one that cannot run, the worker fails to start."""

import torch

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.backends import BACKENDS, BackendEntry
from workup_worker.engine.failures import first_line
from workup_worker.engine.loading.processor import is_multimodal, wants_text_only
from workup_worker.engine.models import Unsupported
from workup_worker.engine.runners.paged.build import free_unused_memory
from workup_worker.engine.runners.paged.load import load_fast_runner
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.supported import supported_spec
from workup_worker.engine.runners.paged.trial import require_trial
from workup_worker.engine.types import ModelSources, Runner


def choose_runner(settings: Settings, sources: ModelSources) -> tuple[Runner, str | None]:
    """Returns the runner and, if it is not the best one for the device, a note that says why."""
    entries, notes = backend_candidates(settings, sources.device), []
    named = f"WORKUP_BACKEND is {settings.backend}" if settings.backend != "auto" else None
    named = named or ("WORKUP_RUNNER is fast" if settings.runner == "fast" else None)
    if note := _reason_to_skip_fast_runner(settings, sources):
        entries, notes = [], [note]
    for entry in entries:
        if entry.only_for_batches and settings.slots == 1 and not named:
            notes.append(f"With one slot the plain runner is preferred to the {entry.name} back end.")
            continue
        try:
            runner = _checked_runner(settings, sources, entry)
            return runner, " ".join(filter(None, [*notes, runner.backend.note])) or None
        except SetupError:
            raise
        except Exception as error:
            notes.append(f"The {entry.name} back end is not used: {failure_reason(error)}.")
        free_unused_memory()
    if named:
        raise SetupError(f"{named}, but that cannot run. {' '.join(notes)} Set it to auto to let Workup choose.")
    # This is imported only when it is needed, because PEFT takes seconds to import.
    from workup_worker.engine.runners.plain import PlainRunner, load_plain_model

    plain = PlainRunner(load_plain_model(settings, sources))
    free_unused_memory()
    return plain, " ".join(notes)


def backend_candidates(settings: Settings, device: str) -> list[BackendEntry]:
    """The back ends to try, the best first."""
    if settings.backend == "auto":
        return [entry for entry in BACKENDS.values() if torch.device(device).type in entry.devices]
    if settings.backend not in BACKENDS:
        raise SetupError(f"WORKUP_BACKEND is {settings.backend}. It must be auto or one of {', '.join(BACKENDS)}.")
    return [BACKENDS[settings.backend]]


def failure_reason(error: Exception) -> str:
    """Returns the reason as a clause, to follow a colon."""
    if isinstance(error, Unsupported):
        return str(error)
    return f"it failed to start ({type(error).__name__}: {first_line(error)})"


def _checked_runner(settings: Settings, sources: ModelSources, entry: BackendEntry) -> FastRunner:
    require_trial(settings, sources, entry)
    runner, verdict = load_fast_runner(settings, sources, entry)
    if verdict.fault:
        raise Unsupported(f"it failed its self-check, as {verdict.fault}")
    return runner


def _reason_to_skip_fast_runner(settings: Settings, sources: ModelSources) -> str | None:
    """Returns the reason why no back end is worth trying, if there is one."""
    if settings.compat:
        return "WORKUP_COMPAT runs the plain runner."
    if settings.runner == "plain":
        return "WORKUP_RUNNER is plain."
    try:
        supported_spec(sources)
        if is_multimodal(sources) and not wants_text_only(settings):
            return "Only the plain runner takes media. WORKUP_RUNNER=fast runs this model on text alone, in batches."
    except SetupError:
        raise
    except Exception as error:
        return f"The fast runner is not used: {failure_reason(error)}."
    return None
