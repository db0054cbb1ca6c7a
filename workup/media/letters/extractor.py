"""A program that reads one PDF or DOCX file from standard input, and prints its text or an error as JSON.

Its arguments are the file's kind, the limit on characters and the limit on CPU seconds. It is started for every file,
so it imports as little as possible.
"""

import json
import os
import resource
import sys
from contextlib import suppress
from importlib import import_module

from workup.errors import JobError

_MAX_MEMORY = 1 << 30


def main(kind: str, max_characters: int, seconds: int) -> None:
    read = import_module(f"workup.media.letters.{kind}").read
    for which, limit in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, _MAX_MEMORY):
        # The process may already have a lower limit, and macOS refuses a limit on memory.
        with suppress(ValueError):
            resource.setrlimit(which, (limit, limit))
    try:
        answer = vars(read(sys.stdin.buffer.read(), max_characters))
    except JobError as error:
        answer = {"code": error.code, "message": error.message}
    except MemoryError:
        os.abort()
    except Exception:  # A parser may raise anything, and its message may quote the file.
        answer = {"code": "invalid_media", "message": f"it is damaged, or is not a {kind.upper()} file"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
