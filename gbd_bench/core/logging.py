"""Configure the `gbd_bench` logger. Messages go to stderr, so that stdout holds only results."""

import logging
import re

from rich.console import Console

logger = logging.getLogger("gbd_bench")
stderr_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Replace the characters with which a user's file or class name could send terminal escape sequences."""
    return _CONTROL_CHARACTER.sub("?", text)


class TerminalHandler(logging.Handler):
    """Print records above the progress bars, with the level in front of warnings and errors."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        stderr_console.print(prefix + escape_control_characters(record.getMessage()))


def _has_no_other_handler(_record: logging.LogRecord) -> bool:
    return len(logger.handlers) == 1 and not (logger.propagate and logging.root.handlers)


# Scripts and notebooks see the messages without any setup. An application's own handlers replace this one.
_default_handler = TerminalHandler()
_default_handler.addFilter(_has_no_other_handler)
logger.addHandler(_default_handler)
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
