"""Render a score as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from gbd_bench.core.ownership import OutputKind, write_output
from gbd_bench.reports.figures import KNOWN_COLOUR, NOVEL_COLOUR, create_axes, render_svg
from gbd_bench.reports.html import render_template, require_html_path
from gbd_bench.scoring.matching import UNMATCHED
from gbd_bench.scoring.metrics import HEADLINE, METRICS, format_metric
from gbd_bench.scoring.score import Score
from gbd_bench.splits.suite import is_frozen

_MAX_CONFUSION_CLASSES = 60  # A larger matrix is illegible.
_PAGE_OUTPUT = OutputKind.from_page_title("a page of scores", "Score on [^<]*")


def build_score_context(score: Score, name_accuracy: float | None = None) -> dict[str, object]:
    """Return the template variables for a page that includes `score_sections.html`."""
    context = {"score": score, "split": score.split, "metrics": score.metrics, "name_accuracy": name_accuracy}
    return context | {
        "headline": HEADLINE,
        "other_metrics": _list_other_metrics(score),
        "confusion": count_confusions(score),
        "recall": render_svg(plot_recall(score)),
    }


def write_score_page(
    score: Score, path: str | Path, name_accuracy: float | None = None, cautions: Sequence[str] = ()
) -> None:
    """Write `cautions`, the metrics, the confusion matrix and the per-class results to a self-contained page."""
    require_html_path(Path(path))
    context = build_score_context(score, name_accuracy)
    html = render_template("score.html", frozen=is_frozen(score.split), cautions=cautions, **context)
    write_output(Path(path), html, _PAGE_OUTPUT)


def plot_recall(score: Score) -> Figure:
    """Plot each class's recall against its size, which shows whether the rare classes were discovered."""
    truth = score.truth
    figure, axes = create_axes((5.6, 3.2))
    for is_known, name, colour, marker in (True, "Known", KNOWN_COLOUR, "o"), (False, "Novel", NOVEL_COLOUR, "D"):
        mask = (truth.known_mask == is_known) & (truth.class_sizes > 0)
        sizes = truth.class_sizes[mask]
        axes.scatter(sizes, 100 * score.hits[mask] / sizes, c=colour, marker=marker, alpha=0.85, label=name)
    axes.set(xscale="log", ylim=(-4, 104), xlabel="Unlabelled images in the class", ylabel="Recall (%)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
    axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    return figure


def _list_other_metrics(score: Score) -> list[tuple[str, str, list[float] | None]]:
    """Return (title, formatted value, interval) for each metric that applies and is not in `HEADLINE`."""
    return [
        (METRICS[key], format_metric(key, value), score.metrics["intervals"].get(key))
        for key, value in score.scalars.items()
        if key not in HEADLINE and value is not None
    ]


def count_confusions(score: Score) -> list[tuple[str, bool, list[int]]]:
    """Return (name, is_known, counts) for the largest classes. The last count is for all other predictions."""
    truth, names = score.truth, list(score.truth.titles.values())
    class_count = min(_MAX_CONFUSION_CLASSES, int(np.count_nonzero(truth.class_sizes)))
    labels = np.argsort(-truth.class_sizes, kind="stable")[:class_count]
    labels = labels[np.argsort(~truth.known_mask[labels], kind="stable")]
    indices = np.full(len(truth.class_names), class_count)
    indices[labels] = np.arange(class_count)
    columns = np.where(score.predicted == UNMATCHED, class_count, indices[score.predicted])
    matrix = np.zeros((class_count + 1, class_count + 1), dtype=int)
    np.add.at(matrix, (indices[truth.labels], columns), 1)
    return [(names[label], truth.known_mask[label], matrix[index].tolist()) for index, label in enumerate(labels)]
