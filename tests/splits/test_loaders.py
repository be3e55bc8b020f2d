from pathlib import Path

import numpy as np

from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.splits.loaders import huggingface_dataset, torch_dataset
from gbd_bench.splits.make import make_split
from gbd_bench.splits.split import write_split
from tests.images.fixtures import CLASS_SIZES, make_image
from tests.splits.helpers import get_expected_labels, get_labels


def test_data_loader_yields_masked_labels(lab, split):
    from torch.utils.data import DataLoader

    images = torch_dataset(split, transform=np.array)
    ((pixels, labels, ids),) = DataLoader(images, batch_size=100)
    assert (images.classes, images.class_count) == (["band", "blast", "segmented"], 5)
    assert {id_: [*images.classes, ""][n] for id_, n in zip(ids, labels, strict=True)} == get_expected_labels(
        lab, split
    )
    assert np.array_equal(pixels[3], make_image(lab.images["key"][3]))


def test_huggingface_dataset_masks_labels_and_paths(lab, split):
    dataset = huggingface_dataset(split)
    assert get_labels(dataset) == get_expected_labels(lab, split)
    assert np.array_equal(dataset[3]["image"], make_image(lab.images["key"][3]))
    assert not any(name in str(dataset.data["image"].to_pylist()) for name in CLASS_SIZES)
    assert get_labels(huggingface_dataset(split, with_truth=True)) == get_expected_labels(lab)
    assert get_labels(huggingface_dataset("lab")) == get_expected_labels(lab)


def test_documented_example_scores_a_split(lab, capsys):
    page = (Path(__file__).parents[2] / "docs/your-data.md").read_text(encoding="utf-8")
    example = page.split("```python\n")[1].split("```")[0]
    write_split(make_split(prepare_custom_dataset("blood", lab.root).dataset, "longtail"))
    exec(example, {})
    assert len(example.splitlines()) <= 10
    assert "blood/longtail: all=" in capsys.readouterr().out
