"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.ports import free_port
from tests.support.site import wait_until


def programs():
    """Debian keeps them off the PATH."""
    found = [*filter(None, [shutil.which("initdb")]), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return Path(found[0]).resolve().parent if found else None


class Postgres:
    def __init__(self, fsync=False):
        """A killed process loses nothing that it has written, so only a benchmark needs to wait for the disk."""
        self._fsync = "on" if fsync else "off"

    def __enter__(self):
        # It refuses to run as root, and another user cannot enter pytest's folders.
        self._user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="workup-postgres-")), free_port()
        if self._user:
            shutil.chown(self.folder, "nobody")
        options = "--no-sync --auth=trust --username=workup --encoding=UTF8 --locale=C --wal-segsize=1"
        subprocess.run(
            [programs() / "initdb", *options.split(), self.folder], check=True, capture_output=True, **self._user
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories= -c wal_recycle=off -c fsync={self._fsync}"
        command = [programs() / "postgres", "-D", self.folder, *options.split()]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._user)

        def answers():
            with suppress(psycopg.OperationalError):
                return self.run("SELECT 1")

        wait_until(answers)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._process.send_signal(signal.SIGSTOP)
            children = psutil.Process(self._process.pid).children()
            for each in children:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self._process.kill()
        self._process.wait()

    def url(self, database, user="workup"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def run(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            return connection.execute(statement)

    def new_database(self, owner="workup"):
        self.run(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')} OWNER {owner}")
        return self.url(name, owner)
