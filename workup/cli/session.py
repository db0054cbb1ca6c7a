"""How a command reaches its server, and finds what an id names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from workup.cli.stack.servers import Server, server
from workup.cli.terminal import tell
from workup.client import Client
from workup.errors import WorkupError
from workup.evaluation.backlog import backlog_for
from workup.system import load_settings
from workup.types import Job, Stages, Workup


@dataclass(frozen=True)
class Session:
    server: Server
    client: Client
    stages: Stages

    def find(self, item_id: str) -> Job | Workup:
        for read in (self.client.job, self.client.workup):
            try:
                return read(item_id.strip())
            except WorkupError as error:
                if error.code != "not_found":
                    raise
        raise WorkupError("not_found", "No job or work-up has this id. `workup jobs list` shows yours.")

    def slots(self) -> int:
        """How many jobs the workers run at once. With none, it warns that what is submitted will wait."""
        slots = sum(worker.engine.slots for worker in self.client.workers() if worker.engine)
        if not slots:
            tell("No worker has its model loaded, so this waits for one. `workup doctor` may say why.")
        return slots

    def backlog(self, asked: int | None) -> int:
        """How many rows a batch or a comparison keeps on this server. As `slots`, it warns if there is no worker."""
        default = backlog_for(self.slots(), self.server.own)
        return asked or default

    @contextmanager
    def cancelling(self, item: Job | Workup) -> Iterator[None]:
        """Ctrl-C in the block cancels it."""
        try:
            yield
        except KeyboardInterrupt:
            outcome = f"Could not cancel it. Try `workup jobs cancel {item.id}`."
            with Client(self.server.url, self.server.key, retry_seconds=3) as client, suppress(WorkupError):
                outcome = f"Stopped. {item.id}: {client.cancel(item).status}."
            tell(outcome)
            raise


@contextmanager
def connected(url: str | None, worker: bool = False, slots: int | None = None) -> Iterator[Session]:
    """`worker` and `slots` are for a stack of its own."""
    with server(load_settings(url=url), tell, worker, slots) as found:
        # A wrong address or key is told at once. Only a server that has answered is waited for.
        with Client(found.url, found.key, retry_seconds=0) as probe:
            stages = probe.stages()
        with Client(found.url, found.key) as client:
            yield Session(found, client, stages)
