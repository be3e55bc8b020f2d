"""Print the tables of docs/results.md and the README from the board: `python leaderboard/figures.py`."""

from pathlib import Path

import pandas as pd

from gbd_bench import compare
from gbd_bench.leaderboard.rankings import SETTING_TITLES, load_tables
from gbd_bench.leaderboard.records import build_records

BOARD_DIRECTORY = Path(__file__).parent
METRICS = ["all", "old", "new", "balanced"]
HOSTS = {"simgcd": "SimGCD", "legogcd": "LegoGCD", "selex": "SelEx"}


def format_markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
    return "\n".join([lines[0], f"|---|{'--:|' * (len(header) - 1)}", *lines[1:]])


def load_reference_scores() -> pd.DataFrame:
    """Return the reference entries' scores on each split."""
    table = pd.DataFrame(build_records(load_tables([BOARD_DIRECTORY])))
    table = table[table["entry"].str.startswith("reference-")]
    layer = (" + " + table["layer"].str.replace("scan", "SCAN")).fillna("")
    return table.assign(name=table["method"] + layer)


def format_settings_table(table: pd.DataFrame) -> str:
    rows = []
    for name, runs in table.groupby("name"):
        if len(runs) == len(SETTING_TITLES):
            scores = runs.set_index("setting")["all"][list(SETTING_TITLES)]
            means = runs[["all", "new", "balanced"]].mean()
            rows.append([str(name), *(f"{value:.1f}" for value in [*scores, *means])])
    header = ["Method", *SETTING_TITLES.values(), "Mean All", "Mean New", "Mean balanced"]
    return format_markdown(header, sorted(rows, key=lambda row: -float(row[4])))


def format_longtail_table(table: pd.DataFrame) -> str:
    rows = []
    for run in table[table["setting"] == "longtail"].sort_values("all", ascending=False).to_dict("records"):
        cells = [f"{run[metric]:.1f} ± {run[f'{metric}_sd']:.1f}" for metric in METRICS]
        rows.append([run["name"], str(run["seeds"]), *cells])
    return format_markdown(["Method", "Seeds", *map(str.title, METRICS)], rows)


def format_gastrovision_table(table: pd.DataFrame) -> str:
    titles = {"all": "All", "old": "Old", "new": "New", "balanced": "Balanced", "h_mean": "H-mean", "auroc": "AUROC"}
    rows = []
    for setting, title in SETTING_TITLES.items():
        for run in table[table["setting"] == setting].sort_values("all", ascending=False).to_dict("records"):
            cells = [f"{run[metric]:.1f} ± {run[f'{metric}_sd']:.1f}" for metric in titles]
            rows.append([f"{title}: {run['name']}", *cells])
    return format_markdown(["Setting and method", *titles.values()], rows)


def format_difference(result: dict) -> str:
    low, high = result["interval"]
    cell = f"{result['difference']:+.1f} ({low:+.1f} to {high:+.1f})"
    return f"**{cell}**" if low * high > 0 else cell


def format_scan_table(layer: str) -> str:
    rows = []
    for host, name in HOSTS.items():
        (split,) = compare(f"reference-{host}", f"reference-{host}-{layer}", folder=BOARD_DIRECTORY).splits
        rows.append([name, *(format_difference(split[metric]) for metric in METRICS)])
    return format_markdown(["Host", *map(str.title, METRICS)], rows)


def format_tables() -> list[str]:
    scores = load_reference_scores()
    table = scores[scores["suite"] == "quick"]
    return [
        format_settings_table(table),
        format_longtail_table(table),
        format_scan_table("scan"),
        format_scan_table("scan-released"),
        format_gastrovision_table(scores[scores["dataset"] == "gastrovision"]),
    ]


if __name__ == "__main__":
    print("\n\n".join(format_tables()))
