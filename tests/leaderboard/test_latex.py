import shutil
import subprocess
from pathlib import Path

import pytest

from gbd_bench import format_tables
from gbd_bench.leaderboard.latex import escape_latex
from tests.conftest import skip_unavailable
from tests.leaderboard.helpers import write_run, write_seeds
from tests.leaderboard.table_helpers import build_rho_split, write_plugin_runs
from tests.scoring.helpers import build_toy_split

NAME = r"[*] a_b & 5% #1 $x^2$ {~} \undefined <|> --- `ρ` é 中"
CAPTION = '50% of \\end{table*} }{ "Ångström"\n\nα ≥ 1 😀 \x07 ^^M'


def compile_latex(latex):
    """Compile `latex` with the packages that its first line names. Return the PDF's text and the log."""
    for program in ("pdflatex", "pdftotext"):
        if shutil.which(program) is None:
            skip_unavailable(program)
    preamble = latex.splitlines()[0].removeprefix("% Needs ")
    Path("paper.tex").write_text(f"\\documentclass{{article}}{preamble}\\begin{{document}}\n{latex}\\end{{document}}\n")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, check=False)
    assert process.returncode == 0, process.stdout
    text = subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], text=True, timeout=60)
    return " ".join(text.split()), Path("paper.log").read_text(errors="replace")


@pytest.mark.latex
@pytest.mark.parametrize("layout", ["ranked", "paper", "ablation", "classes"])
def test_every_layout_compiles_with_special_characters_in_names_and_captions(layout):
    class_names = [NAME, *(f"class_{index}&%" for index in range(11))]
    split = build_toy_split(class_names * 8, set(class_names[:5]), dataset="a_b", test_labels=class_names)
    for index, value in enumerate((NAME, "[1]")):
        write_plugin_runs(f"runs/{index}", split, name=NAME, **{"weight_&": value})
    write_seeds("runs/host", split, 0.2)
    write_run(
        "runs/scan",
        split,
        layer="scan",
        collapse=["The features collapsed."],
        warnings=["`assign` is 5% off."],
        selection="grid",
    )
    write_run("runs/orphan", split, method="selex", layer="scan")
    write_run("runs/known", split, method="known_only")
    for rho in (0.25, 0.5):
        write_run(f"runs/rho{rho}", build_rho_split(rho))

    latex = format_tables("runs", format="latex", layout=layout, caption=CAPTION, baseline="SimGCD")
    text, log = compile_latex(latex)
    assert latex.isascii() and "Overfull" not in log and "Missing character" not in log
    for expected in (
        r"50% of \end{table*} }{",
        "U+1F600",
        "& 5% #1 $x",
        r"\undefined <|> ---",
        "ρ",
        "Holm",
        "Known only",
    ):
        assert expected in text


def test_escape_latex_keeps_greek_and_accented_letters():
    assert escape_latex("ρ Ω Σ ö µm") == r"$\rho$ $\Omega$ $\Sigma$ \"{o} $\mu$m"
