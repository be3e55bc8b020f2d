"""Define `RunReport`, which renders a finished run as one HTML page or as separate figures."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib.figure import Figure
from numpy.typing import NDArray
from rich.filesize import decimal

from gbd_bench.core.errors import GbdError, format_error
from gbd_bench.core.logging import logger
from gbd_bench.core.paths import get_data_directory
from gbd_bench.methods.registry import METHODS
from gbd_bench.reports.curves import has_epoch_predictions, plot_log, plot_scores, render_log_panels
from gbd_bench.reports.figures import FigureBuilders, render_svg
from gbd_bench.reports.html import render_template
from gbd_bench.reports.maps import build_embedding_map, build_layer_maps, select_example_rows, select_map_rows
from gbd_bench.reports.redaction import redact_message, redact_value
from gbd_bench.reports.run_figures import EMBEDDING_FIGURES, plot_confusion, plot_embedding, plot_layer_maps
from gbd_bench.reports.score_page import build_score_context, plot_recall
from gbd_bench.runs.directory import EMBEDDINGS_FILE, REPORT_OUTPUT, read_run_manifest
from gbd_bench.runs.evaluate import evaluate
from gbd_bench.runs.plugins.registry import find_plugin
from gbd_bench.runs.result import read_result
from gbd_bench.runs.spec import Conditions
from gbd_bench.splits.split import Split
from gbd_bench.training import LOG_FILE

if TYPE_CHECKING:
    from gbd_bench.runs.restore import RestoredRun

_MAX_SAVED_POINTS = 700  # The layout would only interpolate further points, which scatters the rare classes.
_MAX_COMPUTED_POINTS = 400  # Without saved embeddings, each point costs a forward pass.


class Section(NamedTuple):
    """The content of a section of the page, or the error that prevented building it."""

    content: Any = None
    error: str | None = None


class RunReport:
    """The report of the run in `directory`. The other arguments are those of `report`."""

    page_output = REPORT_OUTPUT
    default_figure: str | None = None

    def __init__(
        self, directory: Path, split: str | Path | Split | None, backbone: str | Path | None, trust: bool
    ) -> None:
        self.directory, self.backbone, self.trust = directory, backbone, trust
        self.result, self.score = read_result(directory), evaluate(directory, split)
        if self.score.split.fingerprint != self.result.split.fingerprint:
            raise GbdError(f"The run in {directory} was made on another split than {split}. Check --split.")

    def list_figures(self) -> FigureBuilders:
        """Return the figures that this kind of run has. Building one raises if its files or weights are unavailable."""
        result, score = self.result, self.score
        builders: FigureBuilders = {"recall": partial(plot_recall, score), "confusion": partial(plot_confusion, score)}
        if result.epochs > 0 or (self.directory / LOG_FILE).is_file():
            builders["curves"] = partial(plot_log, self.directory)
        if has_epoch_predictions(self.directory):
            builders["scores"] = partial(plot_scores, self.directory, score, result.epochs)
        if result.backbone or result.features:
            builders |= {name: partial(self._plot_embedding, name) for name in EMBEDDING_FIGURES}
        if result.layer is not None:
            builders["maps"] = lambda: plot_layer_maps(score, *self._compute_layer_maps())
        return builders

    def render_page(self) -> str:
        result, figures = self.result, self.list_figures()
        sections: dict[str, Section | None] = {"log": None, "scores": Section(), "embedding": None, "maps": None}
        if "curves" in figures:
            sections["log"] = self._build_section("training curves", lambda: render_log_panels(self.directory))
        if "scores" in figures:
            sections["scores"] = self._build_section("Old and New curves", lambda: render_svg(figures["scores"]()))
        if "embedding" in figures:
            sections["embedding"] = self._build_section("map of the embedding", self._build_embedding_map)
        if "maps" in figures:
            sections["maps"] = self._build_section(
                "surprise and slot maps", lambda: build_layer_maps(self.score, *self._compute_layer_maps())
            )
        return render_template(
            "run.html",
            result=result,
            label=Conditions(**result.get_conditions()).label,
            duration=_format_seconds(result.seconds),
            costs=self._format_costs(),
            overrides=redact_value(result.overrides),
            settings_by_role=redact_value(result.settings),
            **sections,
            **build_score_context(self.score),
        )

    @cached_property
    def _restored_run(self) -> RestoredRun:
        from gbd_bench.runs.restore import RestoredRun  # This imports torch, which the method `constant` does not need.

        return RestoredRun(self.directory, self.result, self.score.split, self.backbone, self.trust)

    def _build_embedding_map(self) -> dict[str, Any]:
        from gbd_bench.reports.layout import compute_unsupervised_layout
        from gbd_bench.runs.restore import read_embeddings

        is_saved = (self.directory / EMBEDDINGS_FILE).exists()
        rows = select_map_rows(self.score, _MAX_SAVED_POINTS if is_saved else _MAX_COMPUTED_POINTS)
        ids = [self.score.truth.ids[row] for row in rows]
        if is_saved:
            points = read_embeddings(self.directory, self.score.split, ids)
        else:
            points = self._restored_run.embed(self._restored_run.load_task(ids))
        # Assume that a plug-in's embedding is angular, since reading the attribute would execute its code.
        angular = self.result.method not in METHODS or find_plugin("method", self.result.method).cls.angular
        return build_embedding_map(self.score, rows, compute_unsupervised_layout(points, angular))

    def _plot_embedding(self, figure_name: str) -> Figure:
        return plot_embedding(self._build_embedding_map(), figure_name)

    def _compute_layer_maps(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Return the rows of the example images, and their pixels, surprise and slots."""
        rows = select_example_rows(self.score)
        task = self._restored_run.load_task([self.score.truth.ids[row] for row in rows])
        return rows, *self._restored_run.compute_layer_maps(task)

    def _format_costs(self) -> dict[str, str]:
        """Return the text of each recorded cost, by title. An earlier release recorded only the total time."""
        result = self.result
        durations = {"Training time": result.training_seconds, "Inference time": result.inference_seconds}
        costs = {title: _format_seconds(seconds) for title, seconds in durations.items() if seconds is not None}
        memory = {"Peak memory": decimal(result.peak_memory_bytes)} if result.peak_memory_bytes else {}
        return {"Parameters": f"{result.parameters:,}"} | (costs or {"Time": _format_seconds(result.seconds)}) | memory

    def _build_section(self, name: str, build_content: Callable[[], object]) -> Section:
        try:
            return Section(build_content())
        except (GbdError, OSError) as error:
            logger.warning(f"Left out the {name}. {format_error(error)}")
            paths = [self.directory.absolute(), get_data_directory(), Path.cwd(), self.backbone]
            with suppress(GbdError):
                paths += read_run_manifest(self.directory).options.model_dump(mode="json").values()
            return Section(error=redact_message(format_error(error), paths))


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{timedelta(seconds=round(seconds))} (h:mm:ss)"
