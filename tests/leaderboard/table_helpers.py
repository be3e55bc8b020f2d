"""Write the runs of studies, and parse the tables of `leaderboard show`."""

import re
from itertools import product

from tests.leaderboard.helpers import TOY, write_seeds
from tests.scoring.helpers import build_toy_split


def show_markdown(cli, *arguments):
    return cli("leaderboard", "show", "runs", "--format", "markdown", *arguments).stdout


def parse_markdown(text):
    """Return the rows of the Markdown tables in `text` as dictionaries by header, without the track titles."""
    rows = []
    for block in text.split("\n\n"):
        if block.startswith("|"):
            header, _, *lines = (re.sub(r"\\(.)", r"\1", line)[2:-2].split(" | ") for line in block.splitlines())
            rows += [dict(zip(header, line, strict=True)) for line in lines]
    return [row for row in rows if not row["Method"].startswith("**")]


def find_bold_labels(latex):
    """Return, for each column of values in one LaTeX table, the labels of the rows in which it is bold."""
    lines = latex[latex.index("\nMethod &") : latex.index(r"\bottomrule")].splitlines()
    header, *rows = (line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line)
    return {title: [row[0] for row in rows if r"\textbf" in row[index]] for index, title in enumerate(header) if index}


def write_plugin_runs(directory, split=TOY, accuracy=0.7, name="Prior OT", **settings):
    """Write three seeds of a plug-in whose default settings are `weight=2` and `prior=True`."""
    defaults = {"weight": 2, "prior": True}
    return write_seeds(
        directory,
        split,
        accuracy,
        method="mine.py:PriorOT",
        display_names={"method": name},
        settings={"method": defaults | settings},
        overrides={key: value for key, value in settings.items() if value != defaults.get(key)},
    )


def write_ablation():
    """Write a 2 x 2 grid. Return the metrics of each seed by (prior, weight)."""
    grid = zip(product((False, True), (2, 10)), (0.5, 0.3, 0.9, 0.7), strict=True)
    return {
        (prior, weight): write_plugin_runs(f"runs/{prior}-{weight}", accuracy=accuracy, prior=prior, weight=weight)
        for (prior, weight), accuracy in grid
    }


def build_rho_split(rho):
    known = {0.25: "a", 0.5: "ab", 0.75: "abc"}[rho]
    return build_toy_split("abcd" * 20, set(known), setting="taxonomy", parameters={"rho": rho, "seed": 0})
