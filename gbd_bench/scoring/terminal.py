"""Render scores as terminal tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from gbd_bench.core.logging import escape_control_characters
from gbd_bench.scoring.metrics import (
    CLASS_COUNT_METRICS,
    METRICS,
    SIZE_GROUPS,
    SUBSETS,
    format_metric,
    format_percentage,
)


def build_text_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_column_count: int = 1) -> Table:
    """Return a table that interprets no markup or escape codes. Columns after `text_column_count` align right."""

    def escape_cell(cell: object) -> Text:
        return Text(escape_control_characters(str(cell)))

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(escape_cell(title), justify="left" if index < text_column_count else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(escape_cell, row))
    return table


def build_score_tables(metrics: dict[str, Any], named_accuracy: float | None = None) -> Group:
    """Return the tables for `Score.metrics`. The summary comes last, so that it is printed next to the prompt.

    The `metrics` of a result from an earlier release lack the newer keys, which are then omitted.
    """
    class_rows = []
    for row in sorted(metrics["classes"], key=lambda row: (not row["known"], -row["images"])):
        percentages = [format_percentage(row[key]) for key in ("precision", "recall")]
        confusion = f"{row['confused_with']} ({row['confused']:.0f}%)" if row.get("confused_with") else ""
        status = "known" if row["known"] else "novel"
        class_rows.append([row["name"], status, f"{row['images']:,}", *percentages, confusion])
    class_table = build_text_table(["Class", "", "Images", "Precision", "Recall", "Confused with"], class_rows, 2)

    def format_with_interval(key: str) -> str:
        interval = metrics["intervals"].get(key)
        return format_metric(key, metrics[key]) + (f" [{interval[0]:.1f}, {interval[1]:.1f}]" if interval else "")

    def format_metrics(*keys: str) -> str:
        return ", ".join(f"{METRICS[key]} {format_with_interval(key)}" for key in keys if metrics.get(key) is not None)

    rows = [["Accuracy", *map(format_with_interval, SUBSETS)]]
    rows.append(["Balanced", *map(format_with_interval, ("balanced", "balanced_old", "balanced_new"))])
    if metrics.get("test_all") is not None:
        rows.append(["Test", *(format_with_interval(f"test_{key}") for key in SUBSETS)])
    for level in metrics["levels"][:-1]:
        title = f"Level {level['level']} ({level['groups']})"
        rows.append([title, *(format_percentage(level[key]) for key in SUBSETS)])
    if named_accuracy is not None:
        rows.append(["By name", "", format_percentage(named_accuracy), ""])
    rows.append(["Constant", format_percentage(metrics["constant"]), "", ""])
    summary_table = build_text_table(["", *(METRICS[key] for key in SUBSETS)], rows, text_column_count=4)
    metric_groups = [("h_mean",), SIZE_GROUPS, ("auroc", "aupr", "fpr95"), CLASS_COUNT_METRICS]
    metric_lines = [Text(line) for keys in metric_groups if (line := format_metrics(*keys))]
    footer = (
        f"{metrics['images']:,} images in {metrics['clusters']:,} clusters. NMI {metrics['nmi']:.3f}, "
        f"ARI {metrics['ari']:z.3f}. Brackets hold 95% intervals over {metrics.get('resampled', 'images')}.\n"
        "The score is transductive: the method saw these images, and its clusters were matched to the classes "
        "afterwards."
    )
    if metrics.get("test_all") is not None:
        footer += f"\nTest is inductive: the same matching, on {metrics['test_images']:,} images held out of training."
    elif metrics.get("test_images"):
        footer += (
            f"\nThe predictions omit the split's {metrics['test_images']:,} test images, so there is no test score."
        )
    return Group(class_table, "", summary_table, "", *metric_lines, Text(footer))
