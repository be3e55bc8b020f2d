"""Define `GbdError`, and helpers that format its messages."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# Matches a flag, or else a quoted command line, whose flags are not options of the failed call.
_FLAG = re.compile(r"`(?:gbd-bench|pip) [^`]*`|(?<![\w/-])--([a-z][a-z-]*[a-z])\b")
_KEYWORD_HINT = re.compile(r" \(In Python, --[^()]*\.\)")
# Flags whose keyword is not the flag in snake case. None omits the hint.
_IRREGULAR_KEYWORDS = {
    "dir": "folder=",
    "from": "source=",
    "home": None,
    "metric": "metrics=",
    "no-sites": "sites=False",
    "seed": None,  # It is `seed=` or `seeds=`, depending on the function.
    "set": "settings=",
    "show-column": "show_columns=",
}


class GbdError(Exception):
    """An error that the user can fix. The message names the cause and the next step.

    Messages name options by their flags. For a Python caller, `str(error)` also gives each flag's keyword.
    """

    def __str__(self) -> str:
        message = _KEYWORD_HINT.sub("", super().__str__())  # The message may quote another GbdError.
        keywords = {flag: get_keyword(flag) for flag in _FLAG.findall(message) if flag}
        hints = [f"--{flag} is {keyword}" for flag, keyword in keywords.items() if keyword]
        return f"{message} (In Python, {'; '.join(hints)}.)" if hints else message


def format_error(error: BaseException) -> str:
    """Return the message of `error` without Python keywords, for the command line and for output files."""
    return _KEYWORD_HINT.sub("", str(error))


def get_keyword(flag: str) -> str | None:
    """Return the Python keyword for `flag`: `image_size=` for `image-size`."""
    return _IRREGULAR_KEYWORDS.get(flag, f"{flag.replace('-', '_')}=")


def format_items(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items and count the others: `a, b, c and 7 more`."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> GbdError:
    """Return the error for a `name` that is not among `choices`, with the closest match."""
    choices = sorted(choices)
    matches = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return GbdError(f"Unknown {kind} {name!r}.{hint} Choose from: {format_items(choices, 40) or 'none'}.")


def make_validation_error(subject: object, error: ValidationError, flags: Mapping[str, str] | None = None) -> GbdError:
    """Convert a pydantic error to one sentence that names each invalid field of `subject`, with its flag in `flags`."""
    messages = []
    for detail in error.errors():
        field_name = ".".join(map(str, detail["loc"]))
        if flags and (flag := flags.get(field_name.partition(".")[0])):
            field_name += f" ({flag})"
        if detail["type"] == "extra_forbidden":
            messages.append(f"{field_name}: unknown name")
        else:
            messages.append(f"{field_name}: {detail['msg']}" if field_name else detail["msg"])
    return GbdError(f"{subject} is not valid: {format_items(messages)}.")
