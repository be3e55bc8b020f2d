"""Fetch model files from the Hugging Face Hub. A cached file is used without a request."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from gbd_bench.core.errors import GbdError


def fetch_hub_file(repository: str, filenames: Sequence[str]) -> Path | None:
    """Return the first cached file of `filenames`, or else download the first that `owner/model[@revision]` has."""
    model, _, revision = repository.partition("@")
    try:
        # An entry is a path, None if the file is not cached, or a sentinel if it is known not to exist.
        entries = {name: try_to_load_from_cache(model, name, revision=revision or None) for name in filenames}
        for entry in entries.values():
            if isinstance(entry, str):
                return Path(entry)
        for name in filenames:
            if entries[name] is None and (path := _download_file(model, name, revision or None)):
                return path
    except errors.GatedRepoError:
        hint = f"Ask for access at https://huggingface.co/{model}, and run `hf auth login`."
        raise GbdError(f"{model} is gated. {hint}") from None
    except errors.RepositoryNotFoundError:
        raise GbdError(
            f"{model} is neither a local file or directory nor a model on the Hugging Face Hub. Check the name. "
            "If the model is private or gated, run `hf auth login`."
        ) from None
    except Exception as error:  # The client's other errors have no common base class.
        raise GbdError(
            f"Could not get {model} from the Hugging Face Hub: {error}\nIf it is gated, run `hf auth login`. "
            "Without a network, run `gbd-bench cache fetch NAME --out weights.safetensors` elsewhere and "
            "pass that file as --backbone."
        ) from error
    return None


def _download_file(model: str, filename: str, revision: str | None) -> Path | None:
    try:
        return Path(hf_hub_download(model, filename, revision=revision))
    except errors.LocalEntryNotFoundError:  # Despite its base class, this means that the Hub is unreachable.
        raise
    except errors.EntryNotFoundError:
        return None
