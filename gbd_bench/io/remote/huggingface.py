"""Resolve a dataset source to a local path. Only `hf://` URLs reach the Hub, as a mistyped path may name a patient."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger

_DATASET_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert/\w+|pr/\d+)|[^/]+))?(?:/(.*))?")


def parse_hub_url(source: str | Path) -> tuple[str, str | None, str] | None:
    """Return the repository, revision and subdirectory of an `hf://` URL, or None for any other `source`."""
    if not (isinstance(source, str) and source.startswith("hf://")):
        return None
    if not (match := _DATASET_URL.fullmatch(source)):
        raise GbdError(f"{source} is not a dataset URL. Write hf://datasets/OWNER/NAME[@REVISION][/DIRECTORY].")
    return match[1], match[2] and unquote(match[2]), (match[3] or "").strip("/")


def is_possible_hub_id(source: str | Path) -> bool:
    """Return whether `source` has the form `owner/name`, and the local path `owner` does not exist."""
    match = re.fullmatch(r"([a-z0-9][\w-]*)/[\w.-]+", str(source), re.ASCII | re.IGNORECASE)
    return match is not None and not Path(match[1]).exists()


def resolve_dataset_source(source: str | Path, cache_directory: Path) -> Path:
    """Return the local path of `source`. A Hugging Face Hub dataset is first downloaded to `cache_directory`."""
    if not (url_parts := parse_hub_url(source)):
        path = Path(source).expanduser().absolute()
        if not path.exists():
            hint = f" For the Hub's dataset, write hf://datasets/{source}." if is_possible_hub_id(source) else ""
            raise GbdError(f"There is no directory or archive at {path}. Check the path.{hint}")
        return path
    repository, revision, subdirectory = url_parts
    if os.environ.get("GBD_MIRROR", "").startswith("offline:"):
        raise GbdError(f"GBD_MIRROR forbids asking the Hub for {repository}. Give a local path.")
    from huggingface_hub import snapshot_download

    logger.info(f"Asking the Hugging Face Hub for the dataset {repository}.")
    patterns = [subdirectory, f"{subdirectory}/*"] if subdirectory else None
    try:
        snapshot = snapshot_download(
            repository, repo_type="dataset", revision=revision, cache_dir=cache_directory, allow_patterns=patterns
        )
    except Exception as error:  # The errors of the Hub's client and of its HTTP library share no base class.
        reason = str(error).partition("\n")[0]
        raise GbdError(
            f"The Hub did not give {repository} as a dataset ({reason}). Check the spelling, run `hf auth login` if it "
            "is private, or download it and pass the directory."
        ) from None
    if not Path(snapshot, subdirectory).exists():
        raise GbdError(f"The Hub's dataset {repository} has no directory {subdirectory!r}. Check the URL.")
    return Path(snapshot, subdirectory)
