"""Finds the release that rows run on, and checks that it has the stages that the options name."""

import time

from workup.client import Client
from workup.errors import SetupError
from workup.evaluation.options import BatchOptions
from workup.types import Release, Releases, Stages

_POLL_SECONDS = 0.5


def wait_for_default(client: Client) -> Releases:
    """A new server has no release until its first worker has loaded its model."""
    while (known := client.releases()).default is None:
        time.sleep(_POLL_SECONDS)
    return known


def find_release(known: Releases, name: str) -> Release:
    found = next((release for release in known.releases if release.name == name), None)
    if found is None:
        raise SetupError(f"There is no release {name}. `workup release list` shows them.")
    return found


def check_ready(release: Release) -> None:
    if release.state != "ready":
        raise SetupError(f"The release {release.name} is {release.state}, so it takes no new work.")


def chain_of(stages: Stages, name: str | None) -> list[str]:
    if name and name not in stages.chains:
        advice = f"Choose from {', '.join(stages.chains)}" if stages.chains else "The stage file has no [chains]"
        raise SetupError(f"--chain: there is no chain {name}. {advice}.")
    return stages.chains[name] if name else stages.chain


def check_stages(stages: Stages, options: BatchOptions) -> None:
    """Fails once here, where the API would otherwise refuse every row."""
    chain, part = chain_of(stages, options.chain), options.stages
    if part and part != [stage for stage in chain if stage in part]:
        raise SetupError(f"--stages: choose from {', '.join(chain)}, once each and in that order.")
    to_run = part or chain
    if options.workup and any(path[0] not in to_run for path in options.paths):
        raise SetupError(f"--answer-field: with --workup it starts with a stage, as in {to_run[-1]}.FIELD.")


def reviewed_stages(stages: Stages, options: BatchOptions) -> list[str]:
    """The stages at which a row's work-up may be held for a reviewer."""
    to_run = options.stages or chain_of(stages, options.chain) if options.workup and not options.skip_review else []
    return [stage.name for stage in stages.stages if stage.review and stage.name in to_run]
