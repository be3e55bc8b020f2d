"""Run the validation trials of a discovery run."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from gbd_bench.core.arrays import IntArray
from gbd_bench.core.task import UNLABELLED
from gbd_bench.discovery.clustering import ClusteringProblem, ClusteringResult
from gbd_bench.discovery.validation.cross_validation import FOLD_COUNT, cross_validate, find_linked_groups
from gbd_bench.discovery.validation.rare_classes import validate_rare_classes
from gbd_bench.discovery.validation.report import ValidationReport
from gbd_bench.labels.status import Status


def validate_clustering(problem: ClusteringProblem, clustering: ClusteringResult) -> ValidationReport:
    """Return the warnings of `clustering`, with the results of the trials unless validation is switched off."""
    report = _run_trials(problem, clustering) if problem.options.validate else ValidationReport(tried=False)
    return replace(report, sites=clustering.sites, count=clustering.novel_count, collapse=clustering.collapse_warnings)


def _run_trials(problem: ClusteringProblem, clustering: ClusteringResult) -> ValidationReport:
    collection, options, rows = problem.collection, problem.options, problem.included_rows
    # A grouped label is the model's prediction, accepted for an entire cohort, so it is not ground truth.
    labels = np.where(collection.has_status(Status.LABELLED), collection.labels, UNLABELLED)[rows]
    class_count = len(set(labels) - {UNLABELLED})
    columns = [collection.images["pixels"]]
    if by_patient := "patient" in collection.grouping_columns:
        columns.append(collection.grouping_columns["patient"])
    groups = find_linked_groups(*(pd.factorize(column.mask(column == ""))[0] for column in columns))[rows]

    def cluster_rows(subset: IntArray, visible_labels: IntArray) -> IntArray:
        if not problem.uses_scout:
            return problem.run_method(rows[subset], visible_labels)[0]
        # Reusing the run's cluster count saves time, but would leak the existence of an entirely hidden class.
        cluster_count = len(clustering.names) if visible_labels.max() + 1 == class_count else options.cluster_count
        return problem.fit_scout(rows[subset], visible_labels, cluster_count, is_trial=True).clusters.numpy()

    def fit_rows(subset: IntArray, visible_labels: IntArray) -> tuple[IntArray | None, Tensor]:
        result = problem.fit_scout(rows[subset], visible_labels, options.cluster_count, is_trial=True)
        components = result.model.projection(problem.features[rows[subset]], result.site)
        return result.clusters.numpy() if problem.uses_scout else None, components

    rare_classes = validate_rare_classes(fit_rows, labels, clustering.clusters[rows], options.run.seed)
    trial_count = 1 if problem.resolved_run.is_trainable else FOLD_COUNT
    report = cross_validate(cluster_rows, labels, collection.class_names, groups, trial_count, options.run.seed)
    return replace(report, by_patient=by_patient, rare=rare_classes)
