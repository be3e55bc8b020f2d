import shutil
import subprocess
import sys

from gbd_bench.methods.registry import list_methods
from tests.datasets.benchmarks.fakes import make_image_bytes, write_file_tree


def get_dataset_states(cli):
    return {row["name"]: row["state"] for row in cli("list", "datasets", "--json").json["datasets"]}


def test_a_fresh_install_lists_everything_with_nothing_prepared(cli):
    listing = cli("list", "--json").json
    assert [row["images"] for row in listing["datasets"]] == [8000, 28000, 41621, 12345, 19076]
    assert {row["state"] for row in listing["datasets"]} == {"not prepared"}
    assert [(row["frozen"], row["prepared"]) for row in listing["splits"]] == [(True, False)] * 15
    stdout = cli("list").stdout
    assert all(name in stdout for name in ["gastrovision/longtail", "41,621", "gbd-v1", "uni2-h", *list_methods()])


def test_each_dataset_reports_its_state(cli, home, tmp_path):
    source = write_file_tree(
        tmp_path / "images", {"basophil/1.png": make_image_bytes(), "monocyte/1.png": make_image_bytes("JPEG")}
    )
    for name in ("mll23", "mine", "torn"):
        cli("prepare", name, "--from", source)
    write_file_tree(home / "datasets", {"histoset/downloads/a.zip.part": b"PK", "torn/manifest.parquet": b"torn"})
    assert get_dataset_states(cli) == {
        "gastrovision": "not prepared",
        "histoset": "download started",
        "mll23": "prepared, not frozen",
        "derm12345": "not prepared",
        "chula_rbc": "not prepared",
        "mine": "prepared",
        "torn": "unreadable",
    }
    shutil.rmtree(source)
    assert get_dataset_states(cli)["mine"] == "images gone"


def test_local_splits_follow_the_frozen_ones(cli):
    cli("split", "gastrovision", "--setting", "normal", "--seed", "1")
    last = cli("list", "splits", "--json").json["splits"][-1]
    assert (last["name"], last["frozen"]) == ("splits/gastrovision/normal-seed1.json", False)


def test_a_misspelt_kind_gets_a_suggestion(cli):
    assert "Did you mean 'methods'" in cli("list", "method", code=2).stderr


def test_listing_imports_no_torch():
    program = "import sys; sys.modules['torch'] = None; from gbd_bench.cli.app import main; main(['list'])"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
