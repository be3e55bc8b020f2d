import shutil
from pathlib import Path

import pytest

from gbd_bench import assign, discover, export, prepare
from gbd_bench.images.image_set import ImageSet
from gbd_bench.images.masks import find_masks
from gbd_bench.labels.sources.directories import infer_directory_labels
from tests.images.fixtures import write_images
from tests.labels.helpers import get_labels


@pytest.mark.parametrize(
    "tree",
    [
        "train_set/[oak] train_set/[elm] test_set/[oak]",
        "TRAIN/[oak] TEST/[elm] TEST_SMALL/[oak] TEST_SIMPLE/[elm]",
        "seg_train/seg_train/[oak] seg_test/seg_test/[elm]",
        "TrainingData/images/[oak] TrainingData/images/[elm] valset/images/[oak]",
        "train/[oak] train/[elm] external/[oak] test",
        "train/[oak]/p1 test/[elm]/p2",
        "fold1/[oak] fold2/[elm]",
        "batch0 batch1",
        "trn/[oak] tst/[oak] tst/[elm]",
        "Set1/[oak] Set1/[elm] Set2/[oak]",
        "test_set/[oak] test_set/[elm] calibration/[oak] calibration/[elm]",
        "val/[oak] val/[elm] [other]",
        "[valid]/day1 [invalid]/day1",
        "[oak] [elm] trees/[oak] trees/[elm]",
        "train/[oak] test/[elm] trees/train/[oak] trees/test/[elm]",
        "[oak]/oak [elm]/elm",
        "[oak]/40x [oak]/100x [elm]/40x",
        "[tumour] [tumour]/normal [normal]",
        "[test]/day1 [control]/day1",
        "[pre_training] [post_training]",
        "[test_positive] [test_negative]",
        "[testis] [valve] [trained]",
    ],
)
def test_bracketed_directory_is_the_class(tree):
    paths = tree.split()
    names = [path.replace("[", "").replace("]", "") + "/1.png" for path in paths]
    assert infer_directory_labels(names, ()) == [path.partition("[")[2].partition("]")[0] for path in paths]


def test_declared_class_is_never_a_subset():
    assert infer_directory_labels(["batch0/1.png", "batch1/1.png"], ["batch0", "batch1"]) == ["batch0", "batch1"]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("oak/0.jpg", "oak/0_mask.png oak/0_mask_1.png oak/0-seg.tif oak/mask_0.png oak/0_Segmentation.png"),
        ("oak/0.jpg", "oak/0.jpg_mask.png oak/0Mask.png oak/0_cp_masks.png oak/0_lesion_mask.png oak/mask/0.png"),
        ("oak/0_image.png oak/img_1.png", "oak/0_mask.png oak/mask_1.png"),
        ("face/0.png face/0_no_mask.png face/0_with_mask.png face/0_1_mask.png", ""),
        ("oak/images/0.jpg", "oak/masks/0.png oak/gt/0.png"),
        ("images/oak/0.jpg", "mask/oak/0.png"),
        ("Input/ISIC_0.jpg", "Task1_GroundTruth/ISIC_0_segmentation.png"),
        ("mask/0.png no_mask/0.png seg/0.png band/0.png", ""),
        ("with_labels/0.png no_labels/0.png hyper_segmentation/0.png", ""),
        ("with_masks/0.png without_masks/0.png", ""),
        ("oak/0.png elm/1.png", "masks/0.png masks/1.png"),
        ("oak/0_mask.png oak/1.png elm/0.png masks/7.png", ""),
    ],
)
def test_masks_are_distinguished_from_images(images, masks):
    assert find_masks([*images.split(), *masks.split()]) == set(masks.split())


def test_masks_and_circular_links_are_excluded_and_logged(tmp_path, caplog):
    root = write_images(tmp_path, ["set/oak/0.png", "set/oak/0_mask.png", "beside/1.png"]) / "set"
    for link, target in {"self.png": "self.png", "oak/here": ".", "up": ".."}.items():
        (root / link).symlink_to(target)
    assert list(ImageSet.scan(root).files) == ["oak/0.png"]
    assert "oak/here, self.png, up." in caplog.text
    assert "1 masks that belong to other images: oak/0_mask.png" in caplog.text


@pytest.mark.parametrize("format", ["csv", "hub"])
def test_export_inside_the_tree_is_not_read(tmp_path, format):
    expected = prepare("lab", write_images(tmp_path, ["oak/0.png", "elm/1.png"]))
    export("lab", tmp_path / "shared", format)
    assert get_labels(prepare("lab", tmp_path)) == get_labels(expected)
    shutil.move(tmp_path / "shared", "alone/shared")
    assert len(prepare("again", "alone").images) == 2


@pytest.mark.reference
def test_reference_tables_and_trees_yield_the_expected_labels(shared, tiny_backbone):
    tables, trees = shared / "data/inputs/tables", shared / "data/inputs/trees"
    cases = [(tables / "images", table, "frêne") for table in sorted(tables.glob("*.*"))]
    cases += [(tree, None, "elm") for tree in sorted(trees.iterdir())]
    assert len(cases) == 9
    for number, (directory, table, other_class) in enumerate(cases):
        labels = get_labels(prepare(f"lab{number}", directory, labels=table))
        assert {Path(key).stem[-1]: label for key, label in labels.items()} == dict(
            zip("0123", ["oak", other_class] * 2, strict=True)
        )
        cohorts = discover(directory, table, out=f"run{number}", backbone=tiny_backbone, validate=False).cohorts
        if table or directory.name == "imagefolder":
            assert cohorts.set_index("path")["cohort"].to_dict() == labels
        assert list(assign(f"run{number}", directory)["path"]) == list(cohorts["path"]) == sorted(labels)
