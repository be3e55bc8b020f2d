"""Flatten ranking tables to unrounded records, for JSON, CSV and Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from gbd_bench.leaderboard.cells import Cell, compute_recalls, get_metric_titles
from gbd_bench.leaderboard.rankings import RankingTable, Row
from gbd_bench.leaderboard.selection import TableOptions
from gbd_bench.leaderboard.significance import Hypothesis, PValue


def build_records(
    tables: Sequence[RankingTable],
    options: TableOptions | None = None,
    p_values: Mapping[Hypothesis, PValue] | None = None,
) -> list[dict[str, Any]]:
    """Return one record per entry and split, or per class in that layout. Each split's records are in rank order."""
    options, p_values = options or TableOptions(), p_values or {}
    metrics = options.metrics or list(get_metric_titles())
    tested_metrics = dict.fromkeys(hypothesis.metric for hypothesis in p_values)
    records: dict[object, list[dict[str, Any]]] = {}
    for table in tables:
        for index, column in enumerate(table.columns):
            dataset, _, setting = column.split.partition("/")
            rows = list(chain(*table.group_by_track(index).values()))
            if options.entries:
                rows.sort(key=lambda row: options.entries.index(row.entry))
            for row in chain(rows, *map(table.get_known_only_rows, (False, True))):
                if not (cell := row.cells[index]) or not column.split:
                    continue
                record = {
                    "entry": row.entry.name,
                    "dataset": dataset,
                    "setting": setting,
                    "partition": "authors" if row.track.authors else "rule",
                    "seeds": cell.seed_count,
                    **{metric: cell.mean[metric] for metric in metrics},
                    **{f"{metric}_sd": cell.std[metric] for metric in metrics},
                    "constant": cell.constant_accuracy,
                    "suite": table.suite,
                    "track": row.track.title,
                    "rank": table.get_rank(row, index),
                    **row.entry.description.model_dump(),
                    "label": row.label,
                    "collapsed": cell.collapsed,
                    "warnings": " ".join(cell.warnings) or None,
                }
                if options.baseline:
                    record["baseline"] = options.baseline.name
                for metric in tested_metrics:
                    p_value = p_values.get(Hypothesis(row.entry, cell.split_identity, metric))
                    record[f"{metric}_p"] = p_value.raw if p_value else None
                    record[f"{metric}_p_holm"] = p_value.adjusted if p_value else None
                if options.layout == "ablation":
                    split = row.entry.truths[row.entry.run_indices_by_split[cell.split_identity][0]].split
                    record |= {f"split.{name}": value for name, value in split.parameters.items()}
                    record |= {f"varied.{name}": value for name, value in row.varied.items()}
                classes = _describe_classes(row, cell) if options.layout == "classes" else iter([{}])
                records.setdefault((row.entry, column.split, row.track.authors), [record | item for item in classes])
    return list(chain(*records.values()))


def build_dataframe(tables: Sequence[RankingTable]) -> pd.DataFrame:
    """Return the default records of `tables` as a DataFrame."""
    return convert_records(build_records(tables))


def convert_records(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return `records` as a DataFrame whose dtypes do not depend on which values are missing."""
    frame = pd.DataFrame(records)
    dtypes = {name: "string" for name in frame if frame[name].isna().all()}
    dtypes |= dict.fromkeys(("views", "image_size", "rank"), "Int64")
    dtypes |= {f"{metric}{suffix}": "float64" for metric in get_metric_titles() for suffix in ("", "_sd")}
    return frame.astype({name: dtype for name, dtype in dtypes.items() if name in frame})


def _describe_classes(row: Row, cell: Cell) -> Iterator[dict[str, Any]]:
    """Yield the size and the recall of each class that has scored images."""
    summaries = row.entry.get_summaries(cell.split_identity)
    truth = summaries[0].truth
    recalls = compute_recalls([summary.hits for summary in summaries], truth)
    for label, name in enumerate(truth.class_names):
        if image_count := int(truth.class_sizes[label]):
            yield {
                "class": name,
                "known": bool(truth.known_mask[label]),
                "images": image_count,
                "recall": float(recalls[:, label].mean()),
                "recall_sd": float(recalls[:, label].std(ddof=1)) if len(summaries) > 1 else None,
            }
