"""Arrange ranking tables as tables of text: ranked, as in the paper, as an ablation, or by class."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from gbd_bench.leaderboard.cells import Cell, compute_recalls, get_metric_titles, score_constant
from gbd_bench.leaderboard.formatting import (
    COLLAPSE_MARK,
    SIGNIFICANCE_MARK,
    SINGLE_SEED_MARK,
    ColumnGroup,
    RowFormatter,
    TextRow,
    list_row_notes,
)
from gbd_bench.leaderboard.names import format_value
from gbd_bench.leaderboard.rankings import MEAN_TITLE, RankingTable, Row
from gbd_bench.leaderboard.selection import TableOptions
from gbd_bench.leaderboard.significance import SIGNIFICANCE_LEVEL, Hypothesis, PValue

RECALL_PREFIX = "recall:"  # Followed by a class index, it is the key of a class column.
LEGEND = f"Percentages unless stated: mean ± standard deviation over seeds. {SINGLE_SEED_MARK} One seed only."
_COVERAGE_TEMPLATES = {
    "images and seeds": "seeds and images in {}",
    "seeds": "seeds only in {}",
    "images": "images only in {} where either row has one seed",
}


@dataclass(frozen=True)
class TextTable:
    """A table of text, independent of the output format. `notes` explain what `LEGEND` does not."""

    title: str
    groups: Sequence[ColumnGroup]
    rows: Sequence[TextRow]
    setting_names: Sequence[str] = ()
    has_ranks: bool = False
    notes: Sequence[str] = ()


def build_text_tables(tables: Sequence[RankingTable], options: TableOptions, per_column: bool) -> list[TextTable]:
    """Lay out `tables`. With `per_column`, each split and each mean is a separately sorted table."""
    text_tables = []
    for table in tables:
        p_values = options.test_rows(table)
        for text_table in _apply_layout(table, options, p_values, per_column):
            notes = [*text_table.notes, *_describe_marks(text_table, table, options, p_values)]
            text_tables.append(replace(text_table, notes=notes))
    if options.caption is None:
        return text_tables
    if len(text_tables) == 1:
        return [replace(text_tables[0], title=options.caption)]
    return [replace(table, title=f"{options.caption} ({table.title})") for table in text_tables]


def _apply_layout(
    table: RankingTable, options: TableOptions, p_values: Mapping[Hypothesis, PValue], per_column: bool
) -> Iterator[TextTable]:
    titles = get_metric_titles()
    groups = [
        ColumnGroup(column.title, index, {metric: titles[metric] for metric in options.list_metrics(table, index)})
        for index, column in enumerate(table.columns)
    ]
    formatter = RowFormatter(table, groups, table.default_column_index, options.entries, options.baseline, p_values)
    column_formatters = [
        replace(formatter, table=table.restrict_to_column(index), groups=[group._replace(title="")], column_index=index)
        for index, group in enumerate(groups)
    ]

    def build_table(title: str, formatter: RowFormatter) -> TextTable:
        if options.layout == "ablation":
            return _build_ablation_table(title, [formatter])
        rows = list(formatter.format_rows(options.layout == "paper"))
        return TextTable(title, formatter.groups, rows, has_ranks=options.layout == "ranked" or per_column)

    if options.layout == "classes":
        for column, column_formatter in zip(table.columns, column_formatters, strict=True):
            # The authors' partition has other known classes, so it needs its own header.
            for authors in sorted({row.track.authors for row in column_formatter.table.rows if column.split}):
                rows = [row for row in column_formatter.table.rows if row.track.authors == authors]
                yield _build_class_table(replace(column_formatter, table=replace(table, rows=rows)))
    elif options.layout == "ablation" and table.is_study:
        headers = {metric: title for group in groups for metric, title in group.headers.items()}
        sections = [replace(item, groups=[ColumnGroup("", item.column_index, headers)]) for item in column_formatters]
        yield _build_ablation_table(table.title, sections)
    elif per_column:
        for index, column in enumerate(table.columns):
            if column.split or column.title == MEAN_TITLE:  # A setting's mean is already in that setting's table.
                yield build_table(table.get_heading(index), column_formatters[index])
    else:
        yield build_table(table.title, formatter)


def _build_ablation_table(title: str, sections: Sequence[RowFormatter]) -> TextTable:
    """Build a table with one column per varied setting. A study has one section per value of its split parameters."""
    rows_by_entry = {row.entry: row for formatter in sections for row in formatter.table.rows}
    setting_names = sorted({name for row in rows_by_entry.values() for name in row.varied})
    parameters = [dict(formatter.table.columns[formatter.column_index].parameters) for formatter in sections]
    text_rows: list[TextRow] = []
    track = None

    for formatter, split_values in zip(sections, parameters, strict=True):
        keys = {row: (row.track, row.display_name, repr(row.varied)) for row in formatter.table.rows}
        key_counts = Counter(keys.values())
        names = {row: row.display_name if key_counts[key] == 1 else row.label for row, key in keys.items()}
        settings = {
            row: [*split_values.values(), *(format_value(row.varied.get(name)) for name in setting_names)]
            for row in formatter.table.rows
        }
        for authors in sorted({row.track.authors for row in formatter.table.rows}):
            rows = formatter.list_rows(authors)
            for index, row in enumerate(rows if formatter.row_order else sorted(rows, key=lambda row: row.sort_key)):
                text_row = formatter.format_row(row, names[row])._replace(settings=settings[row])
                if row.track != track:
                    text_rows.append(TextRow((track := row.track).title, [], starts_section=True))
                elif index == 0:
                    text_row = text_row._replace(starts_section=True)
                text_rows.append(text_row)
            constant_settings = [*split_values.values(), *[""] * len(setting_names)]
            constant_row = formatter.format_constant_row(authors)
            text_rows.append(constant_row._replace(settings=constant_settings, starts_section=len(sections) == 1))
            for row in formatter.table.get_known_only_rows(authors):
                label = names[row] + formatter.format_track_suffix(row)
                text_rows.append(formatter.format_row(row, label)._replace(settings=settings[row]))
    return TextTable(title, sections[0].groups, text_rows, [*parameters[0], *setting_names])


def _build_class_table(formatter: RowFormatter) -> TextTable:
    """Build a table of each class's recall on the split of `formatter`, whose rows share one partition."""
    table, index = formatter.table, formatter.column_index
    cells = {row: cell for row in table.rows if (cell := row.cells[index])}
    summaries = {row: row.entry.get_summaries(cell.split_identity) for row, cell in cells.items()}
    truth = summaries[table.rows[0]][0].truth
    keys = [f"{RECALL_PREFIX}{label}" for label in range(len(truth.class_names))]
    constant_recalls = dict(zip(keys, compute_recalls([score_constant(truth).hits], truth)[0].tolist(), strict=True))

    def add_recalls(row: Row) -> Row:
        recalls = compute_recalls([summary.hits for summary in summaries[row]], truth).mean(0).tolist()
        mean = {**cells[row].mean, **dict(zip(keys, recalls, strict=True))}
        cell: Cell = replace(cells[row], mean=mean, constant_scores={**cells[row].constant_scores, **constant_recalls})
        return replace(row, cells=[other and cell for other in row.cells])

    groups = []
    labels = sorted(range(len(keys)), key=lambda label: -truth.class_sizes[label])
    for title, is_known in (("Known", True), ("Novel", False)):
        headers = {
            keys[label]: f"{truth.class_names[label]} ({truth.class_sizes[label]:,})"
            for label in labels
            if truth.known_mask[label] == is_known and truth.class_sizes[label]
        }
        if headers:
            groups.append(ColumnGroup(title, index, headers))
    groups += formatter.groups
    rows = replace(
        formatter, table=replace(table, rows=list(map(add_recalls, table.rows))), groups=groups
    ).format_rows()
    title = table.get_heading(index) + (", authors' partition" if table.rows[0].track.authors else "")
    note = "Class columns: the mean recall over seeds, with the number of scored images in parentheses."
    return TextTable(title, groups, list(rows), notes=[note])


def _describe_marks(
    text_table: TextTable, table: RankingTable, options: TableOptions, p_values: Mapping[Hypothesis, PValue]
) -> Iterator[str]:
    """Yield the explanations of the marks in `text_table`, which shows a part or all of `table`."""
    if any(COLLAPSE_MARK in text for row in text_table.rows for text in chain(*row.cells)):
        yield f"{COLLAPSE_MARK} A run collapsed: the result is unreliable and is not ranked."
    yield from list_row_notes(text_table.rows)
    if options.baseline is None:
        return
    baseline = next((row.label for row in table.rows if row.entry is options.baseline), options.baseline.name)
    if not p_values:
        yield f"Nothing is tested against {baseline}: a test needs a split that both rows cover, and an accuracy."
        return
    metrics = dict.fromkeys(get_metric_titles()[hypothesis.metric] for hypothesis in p_values)
    split_count = len({hypothesis.split_identity for hypothesis in p_values})
    yield (
        f"{SIGNIFICANCE_MARK} Differs from {baseline} at p < {SIGNIFICANCE_LEVEL} (two-sided) "
        f"after Holm's correction for a family of {_format_count(len(p_values), 'test')}: each other method in "
        f"{', '.join(metrics)} on {_format_count(split_count, 'split')} of {table.title}. "
        + _describe_coverage(p_values)
        + (" Means over splits are not tested." if not all(column.split for column in table.columns) else "")
    )


def _describe_coverage(p_values: Mapping[Hypothesis, PValue]) -> str:
    """Return a sentence that states which sources of variance the tests of each metric cover."""
    clauses = []
    for coverage, template in _COVERAGE_TEMPLATES.items():
        metrics = dict.fromkeys(key.metric for key, p_value in p_values.items() if p_value.covers == coverage)
        if metrics:
            clauses.append(template.format(", ".join(get_metric_titles()[metric] for metric in metrics)))
    return f"The tests cover {'; '.join(clauses)}."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
