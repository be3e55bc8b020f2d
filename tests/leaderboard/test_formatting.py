import csv
import io
import re

from gbd_bench.leaderboard.submit import submit
from tests.leaderboard.helpers import write_run


def test_the_paper_layout_puts_the_layer_and_the_difference_under_the_host(cli):
    host, variant = write_run("runs/a", accuracy=0.5), write_run("runs/b", accuracy=0.9, layer="scan")
    write_run("runs/c", accuracy=0.7, method="gcd")
    text = cli("leaderboard", "show", "runs", "--format", "markdown", "--layout", "paper").stdout
    rows = [line.strip("| ").split(" | ")[:2] for line in text.splitlines() if line.startswith("|")]
    assert rows[4:] == [
        ["SimGCD †", f"{host['all']:.1f}"],
        ["+ SCAN †", f"{variant['all']:.1f}"],
        ["Δ", f"{variant['all'] - host['all']:+.1f}"],
        ["Constant predictor", "60.0"],
    ]


def test_a_method_name_is_escaped_in_every_format(cli):
    write_run("run")
    name = r"=1+1 <script> a_b & c|\input{x} [/b]"
    submit("run", "x", method=name)

    def show_table(output_format):
        return cli("leaderboard", "show", "--format", output_format).stdout

    assert next(csv.DictReader(io.StringIO(show_table("csv"))))["method"] == f"'{name}"
    assert r"| =1+1 &lt;script> a\_b &amp; c\|\\input{x} \[/b\] † |" in show_table("markdown")
    assert r"\textless{}script\textgreater{} a\_b \& c\textbar{}\textbackslash{}input\{x\} {[}/b{]}" in show_table(
        "latex"
    )
    assert name in show_table("terminal")


def test_the_paper_layout_prefers_a_host_with_equal_settings_and_lists_differences(cli):
    write_run("runs/slow", accuracy=0.2, epochs=9, overrides={"lr": 0.01})
    variant = write_run("runs/scan", accuracy=0.9, epochs=9, layer="scan", overrides={"scan.slots": 4})

    def get_differences():
        text = cli("leaderboard", "show", "runs", "--format", "markdown", "--layout", "paper").stdout
        return re.findall(r"\| (Δ.*?) \| (\S+)", text)

    assert get_differences()[0][0] == "Δ (also differs in lr)"
    host = write_run("runs/like", accuracy=0.5, epochs=9)
    assert get_differences() == [("Δ", f"{variant['all'] - host['all']:+.1f}")]
