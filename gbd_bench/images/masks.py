"""Recognise segmentation masks by their file and directory names."""

import re
from collections.abc import Collection

_MASK_WORDS = r"(?:masks?|seg|segmentations?|gt|ground[ _-]?truth|anno|annotations?|labels?|superpixels)"
_MASK_WORD = re.compile(rf"(?<![a-z]){_MASK_WORDS}(?![a-z])|groundtruth")
_MASK_AFFIX = re.compile(rf"[ ._-]{_MASK_WORDS}(?:[_-]?\d+)?$|^{_MASK_WORDS}[_-]")
# Matches what follows the image's name in `0mask`, `0 (mask)`, `0.jpg_mask` or `0_cp_masks`, but not `0_no_mask`.
_MASK_SUFFIX = re.compile(r"(?:(?<=\d)|[ ._-](?!(?:no|with|without)[ ._-])(?:[a-z]+[ ._-])?\(?)masks?\)?$")
# Matches directory names that cannot be classes, unlike `no_mask`, `with_labels` or `hyper_segmentation`.
_MASK_DIRECTORY = re.compile(r"(masks|ground[ _-]?truth|^segmentations?|^annotations?)$")
_IMAGE_WORDS = ("image", "img", "raw")
_IMAGE_DIRECTORIES = ("images", "image", "imgs", "img", "frames", "originals", "original", "raw")


def find_masks(names: Collection[str]) -> set[str]:
    """Return the `names` that are named like masks and have a matching image. A lone `mask.png` is an image."""
    candidates = [name for name in names if _MASK_WORD.search(name.lower())]
    if not candidates:
        return set()
    directories_by_stem: dict[str, set[str]] = {}
    for name in names:
        directory, _, stem = name.lower().rpartition(".")[0].rpartition("/")
        directories_by_stem.setdefault(stem, set()).add(directory)
    directories = set().union(*directories_by_stem.values())
    mask_directories = {path for path in directories if any(map(_MASK_DIRECTORY.search, path.split("/")))}

    def is_mask(name: str) -> bool:
        directory, _, stem = name.lower().rpartition(".")[0].rpartition("/")
        base_stem, parts = _MASK_AFFIX.sub("", stem), directory.split("/")
        image_stems = {base_stem, _MASK_SUFFIX.sub("", stem), *(_MASK_WORD.sub(word, stem) for word in _IMAGE_WORDS)}
        if any(directory in directories_by_stem.get(image_stem, ()) for image_stem in image_stems - {stem}):
            return True
        image_directories = directories_by_stem.get(base_stem, set())
        if len(parts) > 1 and parts[-1] == "mask" and "/".join(parts[:-1]) in image_directories:
            return True
        if directory in mask_directories and not image_directories <= mask_directories:
            return True
        return any(  # A parallel tree, such as `labels/a/0.png` for `images/a/0.png`.
            "/".join([*parts[:level], replacement, *parts[level + 1 :]]) in image_directories
            for level, part in enumerate(parts)
            if _MASK_WORD.search(part)
            for replacement in _IMAGE_DIRECTORIES
        )

    return set(filter(is_mask, candidates))
