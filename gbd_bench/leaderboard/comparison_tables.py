"""Render a `Comparison` as terminal tables."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from gbd_bench.core.logging import escape_control_characters
from gbd_bench.leaderboard.compare import Comparison
from gbd_bench.runs.result import COST
from gbd_bench.scoring.metrics import LOWER_IS_BETTER, METRICS
from gbd_bench.scoring.terminal import build_text_table

_SEEDS_ONLY_LEGEND = "* The interval and p cover only the seeds, not the sample of images."
_NO_INTERVAL_LEGEND = "A metric without an interval needs several seeds on each side, and must vary."


def build_comparison_tables(comparison: Comparison, max_class_count: int = 5) -> Group:
    """Build tables of each split's metrics, its cost, and the recall of up to `max_class_count` classes."""
    parts: list[RenderableType] = [Text(f"A: {comparison.a}\nB: {comparison.b}\nn counts seeds.\n")]
    for split in comparison.splits:
        headers = [
            f"{name} (n={seed_count})" + ("\ncollapsed" if collapsed_seeds else "")
            for name, seed_count, collapsed_seeds in zip("AB", split["seeds"], split["collapsed"], strict=True)
        ]
        rows = [
            [title, *_format_means(split[metric]), *_format_test(metric, split[metric])]
            for metric, title in METRICS.items()
            if split[metric]
        ]
        table = build_text_table(["", *headers, "B - A", "95% interval", "p", ""], rows)
        table.padding = (0, 1, 0, 0)  # Fits 80 columns.
        parts += [Text(escape_control_characters(split["split"])), table, ""]
        cost_rows = [
            [COST[key], *(_format_cost(key, row[side]) for side in "ab")]
            for key, row in split["cost"].items()
            if row["a"] or row["b"]
        ]
        if cost_rows:
            parts += [build_text_table(["Cost", "A", "B"], cost_rows), ""]
        class_rows = [
            [row["name"], "known" if row["known"] else "novel", f"{row['images']:,}", *_format_means(row)]
            for row in split["classes"][:max_class_count]
            if row["difference"]
        ]
        if class_rows:
            parts += [build_text_table(["Recall that moved most", "", "Images", "A", "B", "B - A"], class_rows, 2), ""]
    coverages = {split[metric]["covers"] for split in comparison.splits for metric in METRICS if split[metric]}
    legends = [
        text for covers, text in (("seeds", _SEEDS_ONLY_LEGEND), (None, _NO_INTERVAL_LEGEND)) if covers in coverages
    ]
    return Group(*parts, *(Text(escape_control_characters(line)) for line in legends + comparison.cautions))


def _format_means(row: dict[str, Any]) -> list[str]:
    return [f"{row['a']:.1f}", f"{row['b']:.1f}", f"{row['difference']:+.1f}"]


def _format_test(metric: str, row: dict[str, Any]) -> list[str]:
    """Format the interval, the p-value and the conclusion. A bound that rounds to zero keeps its sign."""
    if row["interval"] is None:
        return ["", "", ""]
    low, high = row["interval"]
    if row["better"]:
        conclusion = f"{row['better'].upper()} {'lower' if metric in LOWER_IS_BETTER else 'higher'}"
    else:
        conclusion = "differs" if low > 0 or high < 0 else "unclear"
    interval = f"{low:+.1f} to {high:+.1f}" + ("*" if row["covers"] == "seeds" else "")
    return [interval, "<0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}", conclusion]


def _format_cost(key: str, value: float | None) -> str:
    if value is None:
        return "–"
    if key == "peak_memory_bytes":
        return f"{value / 1e6:,.0f} MB"
    return f"{value:,.0f}" if key == "parameters" else f"{value:,.2f}"
