"""Continue the cohort numbers of previous discovery runs, and build the state for the next one."""

import hashlib
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from gbd_bench.core.arrays import FloatArray
from gbd_bench.core.errors import GbdError
from gbd_bench.discovery.clustering import ClusteringResult
from gbd_bench.discovery.collection import Collection
from gbd_bench.discovery.history.numbering import find_highest_number, is_unnamed, number_cohorts
from gbd_bench.discovery.history.state import DiscoveryState
from gbd_bench.discovery.run import DiscoveryRun
from gbd_bench.labels.status import Status

_PROTOTYPES_PER_COHORT = 5


def renumber_cohorts(
    collection: Collection, clustering: ClusteringResult, previous_run: DiscoveryRun
) -> tuple[ClusteringResult, int]:
    """Continue the numbers of `previous_run` and of the runs that exported the labels. Also return the highest."""
    states = [state for state in (previous_run.read_state(), *collection.history.states) if state]
    previous_cohorts = [column[column != ""] for column in (state.get_column("cohort") for state in states)]
    if not states:
        with suppress(GbdError):  # Release 0.1 wrote no state.
            previous_cohorts = [previous_run.read_cohorts()]
    reserved_names = {*collection.class_names, *collection.absent_files["label"], *collection.all_files["former_label"]}
    used_numbers = [find_highest_number(names) for names in (reserved_names, *previous_cohorts)]
    last_number = max(collection.history.last_cohort_number, *used_numbers, *(state.last_number for state in states))
    names, known_class_count = list(clustering.names), clustering.known_class_count
    names[known_class_count:] = number_cohorts(
        names[known_class_count:], _get_cohorts(collection, clustering), previous_cohorts, reserved_names, last_number
    )
    return replace(clustering, names=names), max(last_number, find_highest_number(names))


def build_state(
    collection: Collection, clustering: ClusteringResult, typicality: FloatArray, last_number: int
) -> DiscoveryState:
    files, cohorts = collection.all_files, _get_cohorts(collection, clustering)
    files = files.assign(cohort=files["path"].map(cohorts).fillna(""), status=files["status"].map(Status.get_names()))
    typicality_by_path = pd.Series(typicality, collection.images["path"])[cohorts.index]
    ranked_cohorts = cohorts[typicality_by_path.sort_values(ascending=False, kind="stable").index]
    prototypes = ranked_cohorts.groupby(ranked_cohorts).head(_PROTOTYPES_PER_COHORT)
    state = DiscoveryState(
        id="",
        last_number=last_number,
        files=files[["path", "alias", "cohort", "label", "status"]].to_dict("list"),
        columns=pd.concat([collection.extra_columns, collection.absent_extra_columns]).to_dict("list"),
        prototypes={name: list(rows.index) for name, rows in prototypes.groupby(prototypes) if is_unnamed(name)},
        superseded=collection.history.superseded,
    )
    digest = hashlib.sha256((collection.salt + state.model_dump_json()).encode()).hexdigest()
    return state.model_copy(update={"id": f"round-{digest[:16]}-{last_number}"})


def _get_cohorts(collection: Collection, clustering: ClusteringResult) -> pd.Series[str]:
    """Return the cohort name of each image that is not rejected, indexed by path."""
    names = pd.Series(clustering.clusters, collection.images["path"]).map(dict(enumerate(clustering.names)))
    return names[~collection.has_status(Status.REJECTED)].astype(object)
