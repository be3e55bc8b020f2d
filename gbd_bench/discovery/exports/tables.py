"""Build the tables of a discovery run. Unlike the review page, they contain real paths and all label columns."""

import pandas as pd

from gbd_bench.discovery.clustering import ClusteringResult
from gbd_bench.discovery.collection import Collection
from gbd_bench.discovery.model import ModelCard
from gbd_bench.labels.status import Status


def build_tables(collection: Collection, clustering: ClusteringResult, card: ModelCard) -> dict[str, pd.DataFrame]:
    """Return the tables under the keys that `DiscoveryRun.write` expects."""
    cohort_table = _build_cohort_table(collection, clustering, card)
    return {
        "cohorts": cohort_table,
        "patients": _count_images_by_patient(cohort_table, clustering.names),
        "conflicts": pd.DataFrame(collection.conflicts.items(), columns=["path", "conflict"]),
        "skipped": pd.DataFrame(collection.skipped.items(), columns=["path", "reason"]),
    }


def _build_cohort_table(collection: Collection, clustering: ClusteringResult, card: ModelCard) -> pd.DataFrame:
    """Return a row for each image that is not rejected. A label column whose name collides becomes `lab_NAME`."""
    table = card.build_table(collection.images["path"], clustering.clusters, clustering.confidence, clustering.novelty)
    table["status"] = collection.images["status"].map(Status.get_names())
    if clustering.aligned_mask.any():
        table["aligned"] = clustering.aligned_mask
    if clustering.candidates.max() >= 0:
        table["candidate"] = [f"candidate-{group + 1}" if group >= 0 else "" for group in clustering.candidates]
    for name, column in collection.extra_columns.items():
        while name in table:
            name = f"lab_{name}"
        table[name] = column
    return table[~collection.has_status(Status.REJECTED)].sort_values("path", ignore_index=True)


def _count_images_by_patient(table: pd.DataFrame, cohort_names: list[str]) -> pd.DataFrame:
    """Return each patient's image count in each cohort. It has no rows if no image has a patient."""
    rows = table[table["patient"] != ""] if "patient" in table else table[:0].assign(patient="")
    counts = rows.groupby(["patient", "cohort"]).size().unstack(fill_value=0)
    counts = counts.reindex(columns=cohort_names, fill_value=0).rename(columns={"patient": "patient (cohort)"})
    return counts.rename_axis(columns=None).reset_index()
