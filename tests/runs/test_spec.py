"""Run identity: a changed run is never skipped, and different runs are never pooled."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import gbd_bench
from gbd_bench import GbdError, Method, Settings, make_split, prepare, run, submit, sweep, write_split
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.leaderboard.board import verify
from gbd_bench.runs.spec import Conditions
from gbd_bench.splits.suite import load_frozen_split
from tests.runs.helpers import EXAMPLES, REPOSITORY, read_clusters, run_edited_package
from tests.toy import CLASS_SIZES, make_toy_image

METHOD_SOURCE = """
from gbd_bench import Method, Settings

class Mine(Settings):
    source: str = "clinic"

class M(Method):
    settings: Mine
    def predict(self, ctx):
        print(ctx, vars(ctx))
        return 0 * ctx.labels + 1
"""


def test_an_edited_built_in_method_is_a_new_run(toy):
    run(toy, "constant", out="o")
    arguments = ("methods/constant.py", "np.zeros", "np.ones", toy, "--method=constant")
    assert "differs in code" in run_edited_package(*arguments).stderr
    assert run_edited_package(*arguments, "--overwrite").returncode == 0 and read_clusters("o") == {"1"}


def test_editing_the_probe_invalidates_cached_features(toy, tiny_backbone):
    run(toy, "kmeans", out="before", backbone=tiny_backbone, save_embeddings=True)
    edit = ("features/probes.py", "[pooled]), pooled]", "[pooled]), -pooled]")
    run_edited_package(*edit, toy, "--method=kmeans", "--backbone", tiny_backbone, "--save-embeddings")
    previous, current = (load_file(f"{name}/embeddings.safetensors")["embeddings"] for name in ("before", "o"))
    assert current == pytest.approx(-previous, abs=1e-3)


def test_the_identity_depends_only_on_imported_modules(toy, tiny_backbone, monkeypatch):
    def get_identity(edited=None):
        with monkeypatch.context() as patch:
            if edited:
                patch.setattr(sys.modules[f"gbd_bench.{edited}"].__spec__, "source", b"", raising=False)
            return run(toy, "kmeans", out="o", backbone=tiny_backbone, overwrite=True).identity

    import gbd_bench.methods.selex  # noqa: F401

    original = get_identity()
    assert get_identity("methods.selex") == original
    assert original not in {
        get_identity(name) for name in ("methods.kmeans", "clustering.kmeans", "features.transforms")
    }


def test_a_setting_called_source_hides_no_edit_and_the_context_shows_no_path(toy, tiny_backbone, capsys):
    for cluster in "12":
        Path("m.py").write_text(METHOD_SOURCE.replace("+ 1", f"+ {cluster}"))
        run(toy, "m.py:M", out="o", backbone=tiny_backbone, overwrite=True)
        assert read_clusters("o") == {cluster}
    printed = capsys.readouterr().out
    assert "36 images" in printed and not [name for name in CLASS_SIZES if name in printed]


def test_a_class_in_memory_runs_and_an_edit_changes_the_identity(toy, tiny_backbone):
    def define_method(cluster):
        class Mine(Method):
            settings: Settings

            def predict(self, ctx):
                return 0 * ctx.labels + cluster

        return Mine

    first = run(toy, define_method(1), out="o", backbone=tiny_backbone)
    assert first.method == "Mine" and run(toy, define_method(1), out="o", backbone=tiny_backbone) == first
    with pytest.raises(GbdError, match="differs in code"):
        run(toy, define_method(2), out="o", backbone=tiny_backbone)
    frame = sweep(toy, methods=[define_method(3), "constant"], seeds=[0, 1], out="s", backbone=tiny_backbone).to_frame()
    assert sorted(frame["name"]) == ["Constant", "Constant", "Mine", "Mine"]
    assert read_clusters("s/toy/longtail/Mine/seed1") == {"3"}
    assert gbd_bench.results("s")["all"].tolist() == frame["all"].tolist()


def test_a_plugin_has_the_same_name_in_directories_tables_and_compare(toy, tiny_backbone, cli):
    Path("m.py").write_text(METHOD_SOURCE)
    table = cli("sweep", toy, "--method=m.py:M", "--method=constant", "--backbone", tiny_backbone, "--out=s").stdout
    assert Path("s/toy/longtail/m.M").is_dir() and " m.M " in table
    cli("compare", "s:m.M", "s:constant")
    assert "lab-m.M" in [path.name for path in submit("s", "lab")]


def test_replaced_images_are_another_dataset(toy, tiny_backbone, cli):
    run(toy, "kmeans", out="runs/0", backbone=tiny_backbone)
    image_directory = load_manifest("toy").root
    for index, path in enumerate(sorted(image_directory.rglob("*.png"))):
        make_toy_image(index % 4, 100 + index).save(path)
    prepare("toy", image_directory, classes=image_directory.parent / "classes.csv")
    new_split = write_split(make_split("toy", "longtail"), toy.parents[1], force=True)
    run(new_split, "kmeans", out="runs/1", backbone=tiny_backbone, seed=1)
    submit("runs", "lab")
    for sources in (["runs"], []):
        records = cli("leaderboard", "show", *sources, "--json").json
        assert [record["seeds"] for record in records] == [1, 1]
        assert len({record["dataset"] for record in records}) == 2
    assert "Compare results on one split" in cli("compare", "runs/0", "runs/1", code=2).stderr


@pytest.mark.parametrize("change", ["labels", "patients", "parents"])
def test_a_split_is_refused_once_its_labels_patients_or_classes_are_corrected(change, toy, tiny_backbone, cli):
    manifest = load_manifest("toy")
    table = manifest.images[["key", "class"]].set_axis(["path", "label"], axis=1)
    classes = manifest.root.parent / "classes.csv"
    if change == "labels":
        table.loc[table["path"] == "dusk/0.png", "label"] = "coral"
    elif change == "patients":
        table["patient"] = [f"P{row % 3}" for row in range(len(table))]
    else:
        classes.write_text(classes.read_text().replace("dusk,cool", "dusk,warm"))
    table.to_csv("labels.csv", index=False)
    prepare("toy", manifest.root, labels="labels.csv", classes=classes)
    for command in (
        ["run", toy, "--method=kmeans", "--backbone", tiny_backbone],
        ["run", toy, "--method=constant"],
        ["export", toy],
    ):
        message = cli(*command, "--out=o", code=2).stderr
        assert change in message and "changed since the split" in message


@pytest.fixture
def official_board():
    Path("leaderboard").mkdir()
    shutil.copy(REPOSITORY / "leaderboard/board.json", "leaderboard")


def test_a_frozen_split_with_another_taxonomy_is_not_frozen(official_board):
    document = json.loads(load_frozen_split("gastrovision/taxonomy").to_bytes())
    for index, class_entry in enumerate(document["classes"]):
        class_entry["parent"] = f"group{index % 2}"
    Path("edited.json").write_text(json.dumps(document))
    assert not run("edited.json", "constant", out="o").split.frozen
    with pytest.raises(GbdError, match="takes only frozen splits"):
        submit("o", "mine")


def test_the_authors_partition_with_integrity_mismatches_is_not_frozen(official_board, monkeypatch):
    file = write_split(make_split("gastrovision", "normal", partition="authors"))
    Path("data/cecum").mkdir(parents=True)
    make_toy_image(0, 0).save("data/cecum/1.jpg")
    assert prepare("gastrovision", "data").departures
    run(file, "constant", out="o")
    for source, options in (("o", {}), ("o/predictions.csv", {"split": file})):
        with pytest.raises(GbdError, match="takes only frozen splits"):
            submit(source, "mine", **options)


def test_an_augmentation_is_named_and_ranked_in_a_separate_track(toy, tiny_backbone, cli):
    options = {"backbone": tiny_backbone, "epochs": 1}
    run(toy, "simgcd", out="runs/plain", **options)
    run(toy, "simgcd", out="runs/stained", augment=f"{EXAMPLES}/my_augmentation.py:Stain", **options)
    submit("runs", "lab")
    assert [entry.description.label for entry in verify()] == ["SimGCD", "SimGCD + my_augmentation.Stain"]
    plain, stained = cli("leaderboard", "show", "--json").json
    assert stained["track"] == plain["track"] + ", own augmentation"


def test_a_predictor_without_images_that_was_tuned_on_hidden_labels_is_ranked_apart_from_constant():
    constant, untuned, tuned = (
        Conditions(method=method, backbone="none", selection=selection).get_track({})
        for method, selection in [("Constant", "none"), ("Prior", "validation"), ("Prior", "test")]
    )
    assert constant == untuned != tuned
    assert (constant.title, tuned.title) == ("No images", "No images, tuned on hidden labels")
