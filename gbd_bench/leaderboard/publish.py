"""Upload the site, with its Parquet file of results, to a static Space on the Hugging Face Hub."""

from typing import NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from gbd_bench.core.errors import GbdError

_NEW_SPACE_FILES = {".gitattributes", "README.md", "index.html", "style.css"}
_README = b"""---
title: GBD leaderboard
sdk: static
tags: [leaderboard]
---
Generalized Biomedicine Discovery results, re-scored from their predictions by gbd-bench.
`results.parquet` has one row for each entry and split.
"""


class PublishResult(NamedTuple):
    space: str
    files: list[str]
    uploaded: bool


def publish_site(repo: str, site: dict[str, bytes], public: bool = False, dry_run: bool = False) -> PublishResult:
    """Upload `site`, a mapping from path to content, to the Space `repo` in one commit. `dry_run` sends no request.

    A missing Space is created. An existing one must be empty or contain a leaderboard, and be public only if `public`.
    """
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise GbdError(f"{repo!r} cannot name a Space. Give OWNER/NAME, as in my-lab/gbd-leaderboard.") from None
    files = {"README.md": _README, **site}
    if not dry_run:
        try:
            repo = _upload_files(repo, files, public)
        except GbdError:
            raise
        except Exception as error:  # The exception types depend on the HTTP library of the Hub client's version.
            hint = "Check the network, and run `hf auth login` or set HF_TOKEN to a token with write access."
            raise GbdError(f"Could not publish to {repo}: {error}\n{hint}") from None
    return PublishResult(repo, sorted(files), uploaded=not dry_run)


def _upload_files(repo: str, files: dict[str, bytes], public: bool) -> str:
    api = HfApi()
    repo = api.create_repo(repo, repo_type="space", space_sdk="static", private=not public, exist_ok=True).repo_id
    space = api.space_info(repo)
    if space.private == public:
        visibility, hint = ("private", "Make it public in its settings") if public else ("public", "Add --public")
        raise GbdError(f"The Space {repo} exists and is {visibility}, so nothing was sent. {hint}, or name another.")
    remote_names = {file.rfilename for file in space.siblings or []}
    if "paper.html" not in remote_names and remote_names - _NEW_SPACE_FILES:
        raise GbdError(f"The Space {repo} contains other files than a leaderboard, so nothing was sent. Name another.")
    additions = [CommitOperationAdd(name, content) for name, content in files.items()]
    deletions = [
        CommitOperationDelete(name) for name in sorted(remote_names - set(files)) if name.startswith("entries/")
    ]
    api.create_commit(repo, [*additions, *deletions], commit_message="Update the leaderboard", repo_type="space")
    return repo
