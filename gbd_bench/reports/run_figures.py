"""Plot, for export, the parts of a run's page that the page itself draws in HTML."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from gbd_bench.reports.figures import NOVEL_COLOUR, create_panel_grid
from gbd_bench.reports.maps import HEAT_COLOURMAP, compute_overlays
from gbd_bench.reports.score_page import count_confusions
from gbd_bench.scoring.score import Score

# The title of each figure's legend.
EMBEDDING_FIGURES = {
    "embedding": "True class",
    "embedding-matched": "Class matched to the cluster",
    "embedding-errors": "Prediction",
}
_ERROR_COLOUR = "#b9382f"
_MAX_LEGEND_ROWS = 24
_CELL_INCHES = 0.28


def plot_embedding(embedding_map: dict[str, Any], figure_name: str) -> Figure:
    """Plot the result of `build_embedding_map`, in the colours of one of `EMBEDDING_FIGURES`."""
    points = embedding_map["points"]
    legend = [(name, colour, "o" if known else "D") for _, name, known, colour in embedding_map["legend"]]
    if figure_name == "embedding-errors":
        colours = ["darkgrey" if point["correct"] else _ERROR_COLOUR for point in points]
        legend = [("Correct", "darkgrey", "s"), ("Wrong", _ERROR_COLOUR, "s")]
    elif figure_name == "embedding-matched":
        colours = [point["matched_colour"] for point in points]
        legend = [(name, colour, "s") for name, colour, _ in legend] + [("No class", "grey", "s")]
    else:
        colours = [point["colour"] for point in points]
    figure = Figure(figsize=(4.6, 4.6))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-30, 1030), ylim=(1030, -30), xticks=[], yticks=[])
    for is_known, marker, title in (True, "o", "Image of a known class"), (False, "D", "Image of a novel class"):
        indices = [index for index, point in enumerate(points) if point["known"] == is_known]
        x, y = ([points[index][name] for index in indices] for name in "xy")
        axes.scatter(x, y, s=36 if len(points) < 100 else 14, c=[colours[i] for i in indices], marker=marker, lw=0)
        legend.append((title, "none", marker))
    handles = [
        Line2D([], [], ls="", marker=marker, mfc=colour, mec="black" if colour == "none" else colour)
        for _, colour, marker in legend
    ]
    axes.spines[:].set_color("lightgrey")
    axes.legend(
        handles,
        [name for name, _, _ in legend],
        title=EMBEDDING_FIGURES[figure_name],
        ncols=math.ceil(len(legend) / _MAX_LEGEND_ROWS),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        frameon=False,
        fontsize=9,
    )
    return figure


def plot_confusion(score: Score) -> Figure:
    """Plot the percentage of each class's images that went to the cluster of each class, or to other clusters."""
    names, known_flags, counts = zip(*count_confusions(score), strict=True)
    percentages = 100 * np.array(counts) / np.sum(counts, axis=1, keepdims=True)
    row_count, column_count = percentages.shape
    cell_inches = max(_CELL_INCHES, 2.4 / row_count)
    figure = Figure(figsize=(cell_inches * column_count, cell_inches * row_count))
    axes = figure.add_axes((0, 0, 1, 1))
    mesh = axes.pcolormesh(np.arange(column_count), np.arange(row_count), percentages, cmap="Blues", vmin=0, vmax=100)
    for (row, column), percentage in np.ndenumerate(percentages):
        if percentage >= 0.5:
            colour = "white" if percentage > 60 else "black"
            axes.text(column, row, f"{percentage:.0f}", ha="center", va="center", size=7.5, color=colour)
        if row == column:
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, lw=0.8))
    axes.set_yticks(range(row_count), names)
    axes.set_xticks(range(column_count), [*names, "Other clusters"], rotation=45, ha="right", rotation_mode="anchor")
    for labels in axes.get_xticklabels(), axes.get_yticklabels():
        for label, is_known in zip(labels, known_flags, strict=False):
            label.set_color("black" if is_known else NOVEL_COLOUR)
    axes.set(ylim=(row_count - 0.5, -0.5), xlabel="Class matched to the cluster", ylabel="True class")
    axes.set_title("Novel classes are named in orange", size=9, color=NOVEL_COLOUR, loc="right")
    axes.tick_params(length=0, labelsize=9)
    bar_width = 0.14 / figure.get_figwidth()
    figure.colorbar(mesh, axes.inset_axes((1 + bar_width, 0, bar_width, 1)), label="Images of the true class (%)")
    return figure


def plot_layer_maps(score: Score, rows: NDArray, pixels: NDArray, surprise: NDArray, slots: NDArray) -> Figure:
    """Plot each of the images `rows` beside its surprise and slot maps. The arrays are those of `compute_overlays`."""
    truth, names = score.truth, list(score.truth.titles.values())
    figure, (panels,) = create_panel_grid([("", 0.9)], len(rows), 3, 2.7, (0.15, 0.15))
    for axes, row, overlays in zip(panels, rows, compute_overlays(pixels, surprise, slots), strict=True):
        label = truth.labels[row]
        status = ("known" if truth.known_mask[label] else "novel") + ("" if score.correct[row] else ", missed")
        axes.imshow(np.hstack(list(overlays.values())).clip(0, 1), interpolation="none")
        axes.set_title(textwrap.fill(f"{names[label]} ({status})", 42), size=8, pad=3)
        axes.set_axis_off()
    bar_axes = figure.add_axes(
        (0, -0.1 / figure.get_figheight(), 2.7 / figure.get_figwidth(), 0.1 / figure.get_figheight())
    )
    colour_bar = figure.colorbar(ScalarMappable(cmap=HEAT_COLOURMAP), bar_axes, orientation="horizontal")
    colour_bar.set_ticks([0, 1], labels=["Lowest", "Highest"], size=8)
    caption = "Left: the image. Middle: each patch's surprise, within its image.\nRight: one colour for each slot."
    bar_axes.text(1.15, 1, caption, transform=bar_axes.transAxes, size=8, va="top")
    return figure
