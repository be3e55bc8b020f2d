import os

import numpy as np
import pytest

from gbd_bench import GbdError
from gbd_bench.core.task import Hierarchy
from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.splits.make import make_split
from gbd_bench.splits.masking import build_task
from tests.images.fixtures import make_image


def test_task_exposes_all_images_and_only_the_labelled_subsets_labels(lab):
    split = make_split("lab", "longtail")
    task, ids = build_task(split)
    assert ids == lab.images["id"].tolist()
    for row, (id_, key, name) in enumerate(lab.images[["id", "key", "class"]].itertuples(index=False)):
        assert np.array_equal(task.read_image(row), make_image(key))
        assert task.labels[row] == (["band", "blast", "segmented"].index(name) if id_ in split.labelled_ids else -1)
    assert (task.known_class_count, task.class_count) == (3, 5)
    # Level 1 is myeloid and lymphoid. Level 2 is mature, young and the two lymphoid leaves.
    assert task.hierarchy == Hierarchy(ancestors=((0, 0, 0), (0, 1, 0)), sizes=(2, 4))


def test_task_has_no_hierarchy_without_a_taxonomy(lab):
    prepare_custom_dataset("lab", lab.root)
    assert build_task(make_split("lab", "longtail"))[0].hierarchy is None


def test_changed_images_are_rejected_at_every_stage(lab):
    split = make_split("lab", "longtail")
    file = lab.root / lab.images["path"][0]
    os.utime(file, (0, 0))
    task, _ = build_task(split)  # A new modification time alone is not a change.
    make_image("another").save(file)
    with pytest.raises(GbdError, match="has changed"):
        task.read_image(0)
    with pytest.raises(GbdError, match="changed or gone"):
        build_task(split)
    prepare_custom_dataset("lab", lab.root)
    with pytest.raises(GbdError, match="since the split"):
        build_task(split)
    file.unlink()
    prepare_custom_dataset("lab", lab.root)
    with pytest.raises(GbdError, match="lacks 1 of"):
        build_task(split)
