import csv

from gbd_bench.datasets.synthetic import compute_class_sizes


def test_the_demo_scores_four_methods_and_says_that_it_is_synthetic(cli, tiny_backbone, tmp_path):
    arguments = ["demo", "--size", 60, "--backbone", tiny_backbone, "--out", tmp_path]
    stdout = cli(*arguments).stdout
    assert "synthetic" in stdout
    summary = cli(*arguments, "--json").json
    assert [result["method"] for result in summary["results"]] == ["constant", "kmeans", "scout", "simgcd"]
    for result in summary["results"]:
        run = tmp_path / "runs" / result["method"]
        score = cli("evaluate", run / "predictions.csv", "--split", summary["split"], "--json").json["all"]
        line = next(line for line in stdout.splitlines() if line.strip().startswith(result["method"]))
        assert line.split()[1] == f"{score:.1f}"

    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert len(rows) == sum(size // 2 for size in compute_class_sizes(60)[:4])
    assert all((tmp_path / "images" / row["path"]).parent.name == row["label"] for row in rows)

    for name in ("images/lobed/mine.jpg", "labels.csv", "classes.csv"):
        (tmp_path / name).write_text("precious")
        assert name in cli(*arguments, code=2).stderr
        assert (tmp_path / name).read_text() == "precious"


def test_a_directory_with_user_files_is_left_alone(cli, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "mine.jpg").write_text("precious")
    assert "empty directory" in cli("demo", "--out", tmp_path, code=2).stderr
    assert (tmp_path / "images" / "mine.jpg").read_text() == "precious"
