"""Build the data of the review page, and render it."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from gbd_bench.core.arrays import IntArray
from gbd_bench.discovery.clustering import ClusteringResult
from gbd_bench.discovery.collection import Collection
from gbd_bench.discovery.history.numbering import is_unnamed
from gbd_bench.discovery.history.state import FORMER_LABEL_COLUMN, RUN_ID_COLUMN
from gbd_bench.discovery.review.geometry import Geometry
from gbd_bench.discovery.review.pseudonyms import PageColumn
from gbd_bench.discovery.review.thumbnails import THUMBNAIL_SIZES, choose_thumbnail_size, load_thumbnails
from gbd_bench.discovery.search.index import SearchIndex
from gbd_bench.discovery.validation.report import ValidationReport
from gbd_bench.io.tables.cells import NEEDS_ESCAPE_PATTERN, clean_cell
from gbd_bench.labels.identifiers import LABEL_LIST_PATTERN
from gbd_bench.labels.status import Status
from gbd_bench.reports.review_page import render_review_page

_MAX_MAP_COORDINATE = 9999
_MAX_RAREST_IMAGES = 72
_MAX_SKIPPED_FILES = 50


def render_report(
    collection: Collection,
    data: dict[str, Any],
    validation: ValidationReport,
    index: SearchIndex,
    title: str,
    method_description: str,
    thumbnail_size: int | None,
) -> str:
    """Return the HTML for `data` from `build_page_data`. With hidden names, it contains neither `title` nor a path."""
    hide_names, included_mask = data["hiddenNames"], ~collection.has_status(Status.REJECTED)
    regular_size = thumbnail_size or choose_thumbnail_size(collection.create_reader().files)
    return render_review_page(
        data,
        lambda rows, size: load_thumbnails(collection.create_reader(rows), size),
        (regular_size, thumbnail_size or THUMBNAIL_SIZES[0]),
        search=index.to_page_data(),
        collection="" if hide_names else title,
        made_with=method_description,
        validation=validation,
        skipped=[] if hide_names else list(collection.skipped.items())[:_MAX_SKIPPED_FILES],
        summary={
            "images": int(included_mask.sum()),
            "labelled": int(collection.has_status(Status.LABELLED).sum()),
            "known": sum(not is_unnamed(name) for name in collection.class_names),
            "cohorts": len(np.unique(np.array(data["images"]["cohort"])[included_mask])),
            "skipped": len(collection.skipped),
        },
    )


def build_page_data(
    collection: Collection,
    clustering: ClusteringResult,
    geometry: Geometry,
    index: SearchIndex,
    page_columns: list[PageColumn],
    run_id: str,
    hide_names: bool,
) -> dict[str, Any]:
    """Return the JSON that the page's scripts read. Columns of small integers keep it compact at 50,000 rows.

    Its rows are the images, followed by the absent files whose label or rejection the export must preserve.
    """
    image_count = len(collection)
    absent = collection.absent_files[collection.absent_files["status"] != Status.UNREVIEWED]
    rows = pd.concat([collection.images, absent], ignore_index=True)
    paths = rows["alias" if hide_names else "path"]
    # The table reader would strip " a.png" in an export, but preserves "./ a.png".
    export_paths = [path if clean_cell(path) == path else f"./{path}" for path in paths]
    # A class may have no image in this run, and therefore no cluster.
    names = list(dict.fromkeys([*clustering.names, *filter(None, [*absent["label"], *rows["former_label"]])]))
    cohort_by_name = {name: cohort for cohort, name in enumerate(names)}
    arrays = {
        "cohort": clustering.clusters,
        "status": collection.images["status"],
        "confidence": _quantise(clustering.confidence, 1000),
        "novelty": (rankdata(clustering.novelty, "min") - 1) * 100 // image_count,
        "typical": _quantise(geometry.typicality, 9999),
        "part": geometry.subgroups,
        "typicalOfPart": _quantise(geometry.subgroup_typicality, 9999),
        "nearest": geometry.nearest_classes,
        "x": _quantise(geometry.coordinates[:, 0], _MAX_MAP_COORDINATE),
        "y": _quantise(geometry.coordinates[:, 1], _MAX_MAP_COORDINATE),
        "similar": geometry.neighbours.ravel(),
    }
    columns = {"path": export_paths[:image_count]} | {name: array.tolist() for name, array in arrays.items()}
    # Decisions saved in the browser apply to every page with the same identity. It includes `hide_names`, so that
    # such a page starts without decisions, as it will for its recipient.
    identity = [collection.images["alias"].tolist(), names, hide_names]
    identity += [columns[name] for name in ("cohort", "status", "part")]
    rarity_order = np.argsort(-index.rarity, kind="stable")
    rarest_rows = rarity_order[index.unchecked_mask[rarity_order]][: min(_MAX_RAREST_IMAGES, image_count // 20 + 1)]
    return {
        "id": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32],
        "round": run_id,
        "hiddenNames": hide_names,
        "statuses": list(Status.get_names().values()),
        "cohorts": names,
        "classes": [cohort for cohort, name in enumerate(names) if not is_unnamed(name)],
        "images": columns,
        "absent": [
            {"path": path, "cohort": cohort_by_name.get(label, 0), "status": int(status)}
            for path, label, status in zip(export_paths[image_count:], absent["label"], absent["status"], strict=True)
        ],
        "labelsBeforeRejection": [[row, cohort_by_name[name]] for row, name in enumerate(rows["former_label"]) if name],
        "sources": [column.to_page_data() for column in page_columns],
        "suggested": geometry.suggested_rows.tolist(),
        "singles": rarest_rows.tolist(),
        "candidates": _list_candidate_rows(clustering),
        "mapSide": _MAX_MAP_COORDINATE,
        "exportOrder": paths.argsort().tolist(),
        "roundColumn": RUN_ID_COLUMN,
        "formerLabelColumn": FORMER_LABEL_COLUMN,
        "needsGuard": NEEDS_ESCAPE_PATTERN.pattern,
        "labelList": LABEL_LIST_PATTERN.pattern,
    }


def _list_candidate_rows(clustering: ClusteringResult) -> list[list[int]]:
    """Return the rows of each candidate group, by ascending distance to its centre."""
    groups = []
    for group in range(clustering.candidates.max() + 1):
        rows = np.flatnonzero(clustering.candidates == group)
        points = clustering.embedding[rows.tolist()]
        groups.append(rows[(points - points.mean(0)).norm(dim=1).argsort().numpy()].tolist())
    return groups


def _quantise(fractions: NDArray, maximum: int) -> IntArray:
    return np.rint(fractions * maximum).astype(np.int64)
