"""Configures logging for Workup and its libraries, as JSON lines or plain text on standard error.

An exception's message may quote a prompt or an output, so only its type and its stack frames are logged.
"""

import logging
import re
import sys
import traceback
from typing import Literal

import structlog
from structlog.typing import EventDict, WrappedLogger


def _exception_without_message(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    found = event.pop("exc_info", None)
    error = sys.exception() if found is True else found[1] if isinstance(found, tuple) else found
    if isinstance(error, BaseException):
        event["error_type"] = type(error).__name__
        event["frames"] = [f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
    return event


def _without_quoted_body(record: logging.LogRecord) -> bool:
    """Celery logs the whole body of a message that it cannot handle, and a user's canvas may have put text in it."""
    if record.name.startswith(("celery", "kombu")) and record.args and re.search(r"body|contents", str(record.msg)):
        record.msg, record.args = str(record.msg).strip().splitlines()[0], ()
    return True


def configure_logging(style: Literal["json", "text"], level: str) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _exception_without_message,
    ]
    renderer = structlog.processors.JSONRenderer() if style == "json" else structlog.dev.ConsoleRenderer(colors=False)
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(_without_quoted_body)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("workup", "workup_api", "workup_worker"):
        logging.getLogger(package).setLevel(level.upper())
