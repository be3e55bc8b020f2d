from pathlib import Path

import pytest
import torch

from gbd_bench import Problem, discover
from gbd_bench.runs.result import read_result
from gbd_bench.training.collapse import detect_cluster_collapse, detect_feature_collapse
from tests.discovery.helpers import write_colour_images
from tests.methods.golden import make_blobs


def test_features_on_a_point_or_a_line_are_detected_as_collapsed():
    points, classes, _ = make_blobs([60, 30, 20, 10], known=2)
    assert detect_feature_collapse(points, 4) == detect_feature_collapse(points + 0.5, 4) == []
    assert "nearly the same" in detect_feature_collapse(points + 100, 4)[0]
    assert "one direction" in detect_feature_collapse(0.1 * points + 1 + classes[:, None] * torch.eye(16)[0], 4)[0]


@pytest.mark.parametrize(
    ("sizes", "cluster_by_class", "message"),
    [
        ([40, 30, 20, 10, 10], [7, -3, 5, 0, 2], None),
        ([900, 20, 10, 5, 5], [0, 1, 2, 3, 4], None),
        ([40, 30, 20, 10, 10], [1, 1, 1, 1, 1], "one holds 100%"),
        ([40, 30, 20, 10, 10], [4, 2, 4, 2, 2], "outside those of the known classes"),
        ([40, 30, 20, 10, 10], [0, 0, 1, 1, 1], "only 2 of 5"),
    ],
)
def test_cluster_collapse_is_detected(sizes, cluster_by_class, message):
    _, classes, labels = make_blobs(sizes, known=2)
    warnings = detect_cluster_collapse(torch.tensor(cluster_by_class)[classes], labels, Problem(16, 2, 5))
    if message is None:
        assert warnings == []
    else:
        assert message in warnings[0]


CONSTANT_METHOD_SOURCE = """
from gbd_bench.methods.simgcd import SimGCD

class Constant(SimGCD):
    def predict(self, ctx):
        return 0 * ctx.labels
"""


def test_a_collapse_is_reported_in_the_terminal_the_result_and_the_report(cli, toy, tiny_backbone):
    Path("constant.py").write_text(CONSTANT_METHOD_SOURCE)
    command = ["run", toy, "--backbone", tiny_backbone, "--method"]
    warning = "The clusters collapsed: one holds 100% of the unlabelled images."
    for _ in ("fresh", "finished"):
        assert warning in " ".join(cli(*command, "constant.py:Constant", "--epochs", 1, "--out", "o").stderr.split())
    assert read_result(Path("o")).collapse == [warning]
    cli("report", "o")
    assert warning in Path("o/report.html").read_text()
    assert cli(*command, "kmeans", "--out", "healthy", "--json").json["collapse"] == []


def test_a_collapse_is_reported_on_the_review_page_of_a_discovery_run(tiny_backbone, tmp_path):
    Path("constant.py").write_text(CONSTANT_METHOD_SOURCE)
    options = {"method": "constant.py:Constant", "epochs": 1, "views": 2, "backbone": tiny_backbone, "validate": False}
    discovery = discover(write_colour_images(tmp_path / "archive"), out=tmp_path / "out", clusters=3, **options)
    assert "one holds 100% of the unlabelled images. Do not rely" in discovery.report.read_text()
