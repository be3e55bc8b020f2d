"""Read and plot a run's logged quantities and scores by epoch."""

from collections.abc import Mapping
from pathlib import Path

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import TypeAdapter, ValidationError

from gbd_bench.core.errors import GbdError, make_validation_error
from gbd_bench.reports.figures import KNOWN_COLOUR, NOVEL_COLOUR, create_axes, create_panel_grid, render_svg
from gbd_bench.runs.directory import EPOCHS_DIRECTORY
from gbd_bench.scoring.predictions import read_predictions
from gbd_bench.scoring.score import Score
from gbd_bench.training import LOG_FILE

_MAX_MARKER_COUNT = 30  # On a longer curve, the markers would overlap.
_LOG_TITLES = {
    "total": "Total loss", "ce": "Cross-entropy", "distill": "Self-distillation", "me_max": "Mean-entropy term",
    "nce": "Contrastive", "mean_shift": "Contrastive, after mean shift", "supcon": "Supervised contrastive",
    "surprise": "SCAN: surprise", "knownness": "SCAN: knownness", "gate": "SCAN: gate",
    "zero_share": "Adapters: share of zeros", "seconds": "Seconds per epoch",
}  # fmt: skip

type Curve = dict[int, float]  # Maps an epoch to a value.


def read_log(run_directory: Path) -> dict[str, Curve]:
    """Return the curve of every quantity that the run logged."""
    path = run_directory / LOG_FILE
    if not path.is_file():
        raise GbdError(f"The run directory no longer contains {LOG_FILE}.")
    try:
        records = TypeAdapter(list[dict[str, float]]).validate_json(b"[%s]" % b",".join(path.read_bytes().splitlines()))
    except ValidationError as error:
        raise make_validation_error(LOG_FILE, error) from None
    names = dict.fromkeys(name for record in records for name in record if name != "epoch")
    return {name: {epoch: record[name] for epoch, record in enumerate(records, 1) if name in record} for name in names}


def render_log_panels(run_directory: Path) -> list[tuple[str, float, Markup]]:
    """Return (title, last value, SVG) per logged quantity. Scales differ, so each has a figure."""
    panels = []
    for title, curve in _read_titled_curves(run_directory):
        figure, axes = create_axes((3.6, 1.8))
        _draw_curves(axes, {title: (curve, KNOWN_COLOUR)})
        panels.append((title, curve[max(curve)], render_svg(figure)))
    return panels


def plot_log(run_directory: Path) -> Figure:
    """Plot every logged quantity in one figure, with a titled panel for each."""
    if not (curves := _read_titled_curves(run_directory)):
        raise GbdError(f"{LOG_FILE} records no epoch.")
    figure, (panels,) = create_panel_grid([("", 1.5)], len(curves), 3, 2.4, (0.7, 0.55))
    for axes, (title, curve) in zip(panels, curves, strict=True):
        _draw_curves(axes, {title: (curve, KNOWN_COLOUR)})
        axes.set_title(title, size=10)
        axes.set_xlabel("Epoch", size=9)
    return figure


def _read_titled_curves(run_directory: Path) -> list[tuple[str, Curve]]:
    """Return each logged quantity's title and curve, total loss first."""
    items = sorted(read_log(run_directory).items(), key=lambda item: item[0] != "total")
    return [(_LOG_TITLES.get(name, name.replace("_", " ").capitalize()), curve) for name, curve in items]


def score_epochs(run_directory: Path, final_score: Score, epoch_count: int) -> dict[int, Score]:
    """Return the scores, by epoch, of the predictions that `--predict-every` wrote and of the last epoch."""
    paths = {int(path.stem): path for path in (run_directory / EPOCHS_DIRECTORY).glob("*.csv") if path.stem.isdecimal()}
    truth = final_score.truth
    scores = {epoch: Score(truth, read_predictions(paths[epoch]).align_clusters(truth)) for epoch in sorted(paths)}
    return scores | {epoch_count: final_score}


def has_epoch_predictions(run_directory: Path) -> bool:
    return any(path.stem.isdecimal() for path in (run_directory / EPOCHS_DIRECTORY).glob("*.csv"))


def plot_scores(run_directory: Path, final_score: Score, epoch_count: int) -> Figure:
    """Plot All, Old and New by epoch."""
    scores = score_epochs(run_directory, final_score, epoch_count)
    curves = {
        metric.title(): ({epoch: score.accuracies[metric] or 0 for epoch, score in scores.items()}, colour)
        for metric, colour in (("all", "grey"), ("old", KNOWN_COLOUR), ("new", NOVEL_COLOUR))
        if final_score.accuracies[metric] is not None
    }
    figure, axes = create_axes((5.6, 3.0))
    _draw_curves(axes, curves)
    axes.set(ylim=(-3, 103), xlabel="Epoch", ylabel="Accuracy (%)")
    axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
    return figure


def _draw_curves(axes: Axes, curves: Mapping[str, tuple[Curve, str]]) -> None:
    for name, (curve, colour) in curves.items():
        marker = "o" if len(curve) <= _MAX_MARKER_COUNT else ""
        axes.plot(list(curve), list(curve.values()), color=colour, marker=marker, markersize=3.5, label=name)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.tick_params(labelsize=9)
