"""Define `search`, which ranks the images of a finished discovery run by rarity or by similarity to examples."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.discovery.run import DiscoveryRun
from gbd_bench.discovery.search.index import StoredIndex, encode_components
from gbd_bench.discovery.search.ranking import Examples, compute_scores, compute_similarity, rank_rows

if TYPE_CHECKING:
    from torch import nn

ImagePaths = str | Path | Iterable[str | Path] | None


def search(
    folder: str | Path,
    like: ImagePaths = None,
    unlike: ImagePaths = None,
    top: int | None = None,
    *,
    backbone: str | Path | nn.Module | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Return the `path` and `score` of a discovery run's unlabelled images, best first, without the examples.

    Args:
        folder: The output directory of `discover`.
        like: Positive examples: paths from `cohorts.csv`, or any files. Without any, images are ranked by rarity.
        unlike: Negative examples.
        top: The number of rows to return. Default: all.
        backbone: The new path of the run's backbone, if its file has moved. Like `device`, it matters only for an
            example from outside the run.
    """
    if top is not None and top < 1:
        raise GbdError(f"--top is the number of images to list, so it must be 1 or more, not {top}.")
    run, like_paths, unlike_paths = DiscoveryRun(Path(folder)), _list_paths(like), _list_paths(unlike)
    stored = run.load_index()
    # An image counts once, even if it is repeated under several paths.
    positives = {_resolve_example(stored, path): path for path in like_paths}
    negatives = {_resolve_example(stored, path): path for path in unlike_paths}
    if conflicts := [path for image, path in positives.items() if image in negatives]:
        raise GbdError(f"{format_items(map(repr, conflicts))} is in both --like and --unlike. Choose one.")

    images = [*positives, *negatives]
    scores = compute_scores(stored.index, _load_examples(run, stored, images, backbone, device), len(positives))
    rows = rank_rows(scores, stored.index.unchecked_mask, [image for image in images if isinstance(image, int)], top)
    return pd.DataFrame({"path": [stored.paths[row] for row in rows], "score": scores[rows].round(4)})


def _list_paths(images: ImagePaths) -> list[str]:
    if isinstance(images, str | Path):
        images = [images]
    return [] if images is None else [os.fspath(image) for image in images]


def _resolve_example(stored: StoredIndex, path: str) -> int | Path:
    """Return the row of `path` in the index, or its absolute path if it is a file from outside the run."""
    # In a CSV file, an apostrophe escapes a path that a spreadsheet would evaluate as a formula.
    for spelling in (path, Path(path).as_posix(), path.removeprefix("'")):
        if spelling in stored.row_by_path:
            return stored.row_by_path[spelling]
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise GbdError(f"{path!r} is neither a file nor a path in the run's cohorts.csv, such as {stored.paths[0]!r}.")
    # It may be an indexed image, named relative to another working directory.
    suffixes = ("/".join(file.parts[start:]) for start in range(1, len(file.parts)))
    rows = [stored.row_by_path[suffix] for suffix in suffixes if suffix in stored.row_by_path]
    return next((row for row in rows if stored.digests[row] == _hash_file(file)), file.resolve())


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load_examples(
    run: DiscoveryRun,
    stored: StoredIndex,
    images: list[int | Path],
    backbone: str | Path | nn.Module | None,
    device: str,
) -> Examples:
    """Look up `images`, which are rows or files. Only a file whose digest is not in the index needs the backbone."""
    matches = [image if isinstance(image, int) else stored.row_by_digest.get(_hash_file(image), -1) for image in images]
    index, rows = stored.index, np.array(matches, dtype=np.int64)
    codes, new_indices = index.codes[rows], np.flatnonzero(rows < 0)
    if len(new_indices):
        files = [Path(str(images[new_index])) for new_index in new_indices]
        codes[new_indices] = encode_components(_compute_components(run, files, backbone, device), index.whitening)
        # A new image takes the rarity of the most similar indexed image.
        rows[new_indices] = [compute_similarity(index, code.astype(np.float64)).argmax() for code in codes[new_indices]]
    return Examples(codes, index.rarity[rows])


def _compute_components(
    run: DiscoveryRun, files: list[Path], backbone: str | Path | nn.Module | None, device: str
) -> NDArray[np.float32]:
    from gbd_bench.images.image_set import create_reader

    card, model = run.load_model()
    if card.own_features:
        raise GbdError(
            f"The discovery run used precomputed features, so it cannot read {format_items(map(str, files))}. "
            "Give an example from its cohorts.csv, or add the image to the collection and run `discover` again."
        )
    reader = create_reader(files, card.display)
    return model.projection(card.load_extractor(backbone, device).extract_features(reader)).numpy()
