"""A program that reads one PDF or DOCX file from standard input, and prints its text or a refusal as JSON.

Its arguments are the file's kind, and the limits on its characters and on seconds of processor time. It starts for
every file, so it imports little.
"""

import json
import os
import resource
import sys
from contextlib import suppress
from importlib import import_module

from workup.errors import JobError

_MOST_MEMORY = 1 << 30


def main(kind: str, most_characters: int, seconds: int) -> None:
    read = import_module(f"workup.media.letters.{kind}").read
    for which, limit in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, _MOST_MEMORY):
        # The process may have a lower limit already, and macOS refuses one on memory.
        with suppress(ValueError):
            resource.setrlimit(which, (limit, limit))
    try:
        answer = vars(read(sys.stdin.buffer.read(), most_characters))
    except JobError as error:
        answer = {"code": error.code, "message": error.message}
    except MemoryError:
        os.abort()
    except Exception:  # A parser may raise anything, and its message may quote the file.
        answer = {"code": "invalid_media", "message": f"it is damaged, or is not a {kind.upper()} file"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
