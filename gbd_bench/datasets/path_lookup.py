"""Resolve the paths in a user's table to the image ids of a prepared dataset."""

from collections.abc import Sequence

from gbd_bench.datasets.manifest import Manifest
from gbd_bench.io.tables.cells import normalise_path
from gbd_bench.labels.path_matching import match_paths, strip_image_extension


def resolve_image_ids(manifest: Manifest, paths: Sequence[str]) -> list[str | None]:
    """Return the id for each of the original or exported `paths`, or None where it does not match exactly one image."""
    ids = manifest.images["id"].tolist()
    known_ids, files = set(ids), manifest.get_files(ids)
    stems = (strip_image_extension(path.replace("\\", "/").rpartition("/")[2]) for path in paths)
    ids_by_path = {path: stem for path, stem in zip(paths, stems, strict=True) if stem in known_ids}
    for names in (list(map(normalise_path, manifest.images["path"].tolist())), manifest.images["key"].tolist()):
        unresolved = [path for path in paths if path not in ids_by_path]
        ids_by_name = dict(zip(names, ids, strict=True))
        images = dict(zip(names, files, strict=True))
        matches = zip(unresolved, match_paths(unresolved, images, manifest.root, renamed=True), strict=True)
        ids_by_path |= {path: ids_by_name[match[0]] for path, match in matches if len(match) == 1}
    return [ids_by_path.get(path) for path in paths]
