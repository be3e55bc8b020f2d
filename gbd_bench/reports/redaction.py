"""Reduce absolute paths to their last component, so that a shared page does not reveal its author's directories."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A path starts the text or follows white space, a quote, a bracket, `=` or the colon of a prefix such as `uni:`.
_ROOT = r"""(?<![^\s'"`(\[=:])(?:[A-Za-z]:[\\/]|/(?!/))"""
_PARENTS_IN_MESSAGE = re.compile(_ROOT + r"(?:[^\s/\\]+[/\\]+)+")
_PARENTS_IN_VALUE = re.compile(rf"^((?:[\w-]{{2,}}:)?)({_ROOT}.*[/\\])(?=.)")


def redact_value(value: Any) -> Any:
    """Return the JSON `value` with the parents removed from each string that is an absolute path."""
    if isinstance(value, dict):
        return {key: redact_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_value(item) for item in value]
    return _PARENTS_IN_VALUE.sub(r"\1", value) if isinstance(value, str) else value


def redact_message(message: str, known_paths: Iterable[object]) -> str:
    """Remove the parents of the absolute paths in `message`. Those that contain spaces must be among `known_paths`."""
    matches = (_PARENTS_IN_VALUE.match(str(path)) for path in known_paths if isinstance(path, str | Path))
    for path in sorted((match.string for match in matches if match), key=len, reverse=True):
        for text in (path, path.rpartition(":")[0]):  # A message may name only the file of `FILE.py:Class`.
            message = message.replace(text, redact_value(text))
    return _PARENTS_IN_MESSAGE.sub("", message)
