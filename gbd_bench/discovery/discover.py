"""Define `discover`, which clusters a collection into cohorts and writes tables, a model and a review page."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch
from torch import nn

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.datasets.precomputed_features import FeatureTable, load_features
from gbd_bench.discovery.clustering import ClusteringProblem, ClusteringResult, cluster_collection
from gbd_bench.discovery.collection import read_collection
from gbd_bench.discovery.estimate import log_training_time
from gbd_bench.discovery.exports.geojson import build_slide_geojson
from gbd_bench.discovery.exports.tables import build_tables
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.discovery.history.linking import build_state, renumber_cohorts
from gbd_bench.discovery.history.numbering import is_unnamed
from gbd_bench.discovery.model import ModelCard
from gbd_bench.discovery.options import DiscoveryOptions
from gbd_bench.discovery.review.geometry import compute_geometry
from gbd_bench.discovery.review.page import build_page_data, render_report
from gbd_bench.discovery.review.pseudonyms import build_pseudonym_table, require_columns, select_page_columns
from gbd_bench.discovery.review.thumbnails import ThumbnailCache, choose_thumbnail_size
from gbd_bench.discovery.run import DiscoveryRun
from gbd_bench.discovery.search.build import build_index
from gbd_bench.discovery.search.index import StoredIndex
from gbd_bench.discovery.validation.report import ValidationReport
from gbd_bench.discovery.validation.validate import validate_clustering
from gbd_bench.features.rotations import get_rotation_count
from gbd_bench.images.metadata import read_metadata_in_parallel
from gbd_bench.images.rendering import Channels, RenderingConfig, parse_channels
from gbd_bench.labels.label_table import LabelTable
from gbd_bench.labels.options import LabelSource, TableOptions, list_label_sources
from gbd_bench.labels.status import Status
from gbd_bench.models.loading.names import get_absolute_name, get_backbone_name, get_public_name
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.spec import SMALL_BACKBONE


@dataclass(frozen=True)
class Discovery:
    """The result of `discover`.

    Attributes:
        cohorts: The rows of `cohorts.csv`: path, cohort, known, confidence, novelty, status, and other label columns.
        rejected: The paths that the labels exclude.
        skipped: The reason for each file that could not be read.
        patients: The rows of `patients.csv`: each patient's image count in each cohort.
        conflicts: The conflicting labels of each image on which the label tables disagree.
    """

    report: Path
    cohorts: pd.DataFrame
    validation: ValidationReport
    rejected: list[str]
    skipped: dict[str, str]
    patients: pd.DataFrame
    conflicts: dict[str, str]


def discover(
    folder: str | Path,
    labels: LabelSource | None = None,
    *,
    out: str | Path,
    clusters: int | Literal["auto"] = "auto",
    method: str | type = "scout",
    backbone: str | Path | nn.Module = SMALL_BACKBONE,
    hide_names: bool = False,
    show_columns: Sequence[str] = (),
    picture_size: int | None = None,
    channels: Channels | None = None,
    validate: bool = True,
    sites: bool = True,
    path_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    skip_missing: bool = False,
    **options: Any,
) -> Discovery:
    """Cluster the images in `folder` into cohorts. Write `cohorts.csv`, a model and `report.html` to `out`.

    Args:
        labels: A table of `path` and `label` for some of the images, such as a report's export: a file, a DataFrame,
            or a list of them. Default: the imagefolder metadata in `folder`, if there is any.
        clusters: The number of known and novel cohorts together.
        hide_names: Keep file names out of the report.
        show_columns: The label columns whose values the report may contain. Default: only the labels.
        picture_size: The report's thumbnail size in pixels. Default: the largest at which the page loads quickly.
        channels: The channels to show of multi-channel TIFFs, by number from 1 or by name. Default: all.
        validate: Whether to measure accuracy by cross-validation, which clusters a sample up to nine more times.
        sites: Whether to align images that appear to be from another site with the labelled ones.
        path_column, label_column, patient_column, skip_missing: See `TableOptions`.
        options: Further options of `run`, such as `features`, `image_size`, `seed`, `device` and `epochs`.
    """
    if "trust" in options:
        raise GbdError("`discover` has no option trust=. Pass validate= to switch cross-validation on or off.")
    if Path(out).is_file():
        raise GbdError(f"{out} is a file. Give a directory as --out.")
    backbone = get_absolute_name(get_backbone_name(backbone))
    discovery_options = DiscoveryOptions(
        run=parse_run_options(method=method, backbone=backbone, clusters=clusters, **options),
        table=TableOptions(path_column, label_column, patient_column, skip_missing),
        rendering=RenderingConfig(channels=parse_channels(channels)),
        shown_columns=[show_columns] if isinstance(show_columns, str) else show_columns,
        thumbnail_size=picture_size,
        validate=validate,
        align_sites=sites,
    )
    directory, run = Path(folder), DiscoveryRun(Path(out))
    with ExitStack() as exit_stack:
        problem = _load_problem(directory, list_label_sources(labels), run, discovery_options, exit_stack)
        collection = problem.collection
        clustering, last_number = renumber_cohorts(collection, cluster_collection(problem), run)
        validation, card = validate_clustering(problem, clustering), _build_model_card(problem, clustering)
        del problem  # Its features are most of the memory in use.

        included_mask = ~collection.has_status(Status.REJECTED)
        unchecked_mask = collection.has_status(Status.UNREVIEWED, Status.GROUPED)
        index = build_index(clustering.components, collection.labels, unchecked_mask, included_mask)
        logger.info("Rendering the report.")
        geometry = compute_geometry(clustering.embedding, clustering.clusters, card.known, included_mask, index)
        state = build_state(collection, clustering, geometry.typicality, last_number)
        page_columns = select_page_columns(collection, discovery_options.shown_columns)
        data = build_page_data(collection, clustering, geometry, index, page_columns, state.id, hide_names)
        title, description = directory.resolve().name, f"{card.method} on {get_public_name(card.backbone)}"
        report = render_report(collection, data, validation, index, title, description, picture_size)

        tables = build_tables(collection, clustering, card)
        tables["pseudonyms"] = build_pseudonym_table(collection, page_columns, hide_names)
        cohorts, patients = tables["cohorts"], tables["patients"]
        stored_index = StoredIndex(index, collection.images["path"].tolist(), collection.images["sha256"].tolist())
        run.write(report, tables, build_slide_geojson(collection, cohorts), state, stored_index, card, clustering.model)
    rejected = sorted(collection.images["path"][~included_mask])
    return Discovery(run.report_path, cohorts, validation, rejected, collection.skipped, patients, collection.conflicts)


def _load_problem(
    directory: Path, labels: list[Any], run: DiscoveryRun, options: DiscoveryOptions, exit_stack: ExitStack
) -> ClusteringProblem:
    """Read the collection and its features. Once `labels` are valid, lock `run` until `exit_stack` closes."""
    resolved = options.resolve()
    source: ExtractorAdapter | FeatureTable
    if options.run.features:
        source = load_features(options.run.features)
    else:
        rotation_count = get_rotation_count(resolved.components["method"].settings)
        source = ExtractorAdapter.from_options(options.run, resolved.backbone, resolved.hardware, rotation_count)

    def on_labels_read(files: dict[str, str], table: LabelTable) -> None:
        options.require_valid_counts(len(files), len(table.reindex(files).class_names))
        require_columns(table, options.shown_columns)
        exit_stack.enter_context(run.lock(Path(path) for path in labels if isinstance(path, str | Path)))
        if isinstance(source, ExtractorAdapter):
            source.thumbnails = ThumbnailCache(options.thumbnail_size or choose_thumbnail_size(list(files.values())))

    check = source.check_images if isinstance(source, ExtractorAdapter) else read_metadata_in_parallel
    collection = read_collection(
        directory, labels, options.rendering, options.table, run.directory, check, on_labels_read
    )
    options.require_valid_counts(int((~collection.has_status(Status.REJECTED)).sum()), len(collection.class_names))
    if isinstance(source, FeatureTable):
        features = torch.from_numpy(source.select_by_path(collection.images))
    else:
        log_training_time(collection, resolved, options.validate)
        features = source.extract_features(collection.create_reader())
    return ClusteringProblem(collection, source, features, options, resolved, run.checkpoint_directory)


def _build_model_card(problem: ClusteringProblem, clustering: ClusteringResult) -> ModelCard:
    resolved_run, source = problem.resolved_run, problem.feature_source
    return ModelCard(
        cohorts=clustering.names,
        known=clustering.known_class_count,
        unnamed=[cluster for cluster, name in enumerate(problem.collection.class_names) if is_unnamed(name)],
        method=resolved_run.components["method"].name,
        backbone="own features" if isinstance(source, FeatureTable) else problem.options.run.backbone,
        weights=(source.features.origin or "") if isinstance(source, FeatureTable) else resolved_run.backbone.digest,
        image_size=problem.options.run.image_size,
        own_features=isinstance(source, FeatureTable),
        precision=resolved_run.hardware.precision,
        display=problem.collection.rendering_config,
        extraction=None if isinstance(source, FeatureTable) else source.extractor.config,
    )
