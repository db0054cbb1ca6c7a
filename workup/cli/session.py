"""A command's connection to its server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from workup.cli.stack.servers import Server, find_or_start_server
from workup.cli.terminal import print_status
from workup.client import Client
from workup.errors import WorkupError
from workup.evaluation.backlog import default_backlog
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
        """How many jobs the workers can run at once. If no worker is ready, it warns that jobs will wait."""
        slots = sum(worker.engine.slots for worker in self.client.workers() if worker.engine)
        if not slots:
            print_status("No worker has its model loaded, so this waits for one. `workup doctor` may say why.")
        return slots

    def backlog(self, asked: int | None) -> int:
        """How many rows a batch or a comparison keeps on this server. Like `slots`, it warns if there is no worker."""
        default = default_backlog(self.slots(), self.server.is_temporary)
        return asked or default

    @contextmanager
    def cancel_on_interrupt(self, item: Job | Workup) -> Iterator[None]:
        """Cancels the item if Ctrl-C is pressed in the block."""
        try:
            yield
        except KeyboardInterrupt:
            outcome = f"Could not cancel it. Try `workup jobs cancel {item.id}`."
            with Client(self.server.url, self.server.key, retry_seconds=3) as client, suppress(WorkupError):
                outcome = f"Stopped. {item.id}: {client.cancel(item).status}."
            print_status(outcome)
            raise


@contextmanager
def open_session(url: str | None, worker: bool = False, slots: int | None = None) -> Iterator[Session]:
    """`worker` and `slots` apply only if a temporary server has to be started."""
    with find_or_start_server(load_settings(url=url), print_status, worker, slots) as found:
        # The first call is not retried, so that a wrong URL or key is reported at once.
        with Client(found.url, found.key, retry_seconds=0) as probe:
            stages = probe.stages()
        with Client(found.url, found.key) as client:
            yield Session(found, client, stages)
