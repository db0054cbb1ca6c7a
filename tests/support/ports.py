"""Ports for the tests' servers.

They lie below the kernel's ephemeral range. A port from that range can be taken by any outgoing connection before the
server has started, or while a test restarts it.
"""

import itertools
import os

from workup.errors import SetupError
from workup.system.addresses import LOOPBACK, check_port

# Each of pytest-xdist's processes has a thousand of its own.
_FIRST = 20_000 + 1_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw11").removeprefix("gw")) % 12)
_PORTS = itertools.islice(itertools.cycle(range(_FIRST, _FIRST + 1_000)), os.getpid() * 37 % 1_000, None)


def free_port():
    while True:
        try:
            return check_port(LOOPBACK, next(_PORTS))
        except SetupError:
            continue
