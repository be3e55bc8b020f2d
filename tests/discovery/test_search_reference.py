"""Search on real blood cells from one laboratory, of which 1% belong to a class without labels."""

import shutil

import numpy as np
import pandas as pd
import pytest

from gbd_bench import assign, discover, search

COMMON = ["eosinophil", "erythroblast", "lymphocyte", "neutrophil_segmented"]


def copy_cells(shared, directory, name, selection):
    (directory / name).mkdir(parents=True)
    for file in np.array(sorted((shared / "data/images/blood_pbc" / name).iterdir()))[selection]:
        shutil.copy(file, directory / name)


def review_search_results(output_directory, rare, page_count):
    """Return whether each image that a simulated reviewer sees is of the class `rare`."""
    seen = pd.Series(dtype=bool)
    for _ in range(page_count):
        paths = search(output_directory, like=seen.index[seen], unlike=seen.index[~seen], top=10)["path"]
        seen = pd.concat([seen, paths.str.startswith(rare).set_axis(paths)])
    return seen.to_numpy()


@pytest.mark.reference
def test_a_rare_class_ranks_early_and_has_low_confidence(shared, tmp_path):
    image_directory, output_directory, rng = tmp_path / "archive", tmp_path / "out", np.random.default_rng(0)
    for name in COMMON:
        copy_cells(shared, image_directory, name, slice(100))
        copy_cells(shared, tmp_path / "new", name, slice(100, 115))
    common = pd.Series(sorted(file.relative_to(image_directory).as_posix() for file in image_directory.glob("*/*")))
    copy_cells(shared, tmp_path / "new", "basophil", slice(50, 70))

    outcomes = []
    for rare in ["basophil", "monocyte", "promyelocyte"] * 2:
        copy_cells(shared, image_directory, rare, rng.choice(50, 4, replace=False))
        paths = common.sample(frac=0.2, random_state=rng)
        labels = pd.DataFrame({"path": paths, "label": paths.str.split("/").str[0]})
        cohorts = discover(image_directory, labels, out=output_directory, clusters=len(COMMON), validate=False).cohorts
        seen = review_search_results(output_directory, rare, page_count=4)
        rare_mask = cohorts["path"].str.startswith(rare)
        new = assign(output_directory, tmp_path / "new")
        unseen_mask = new["path"].str.startswith("basophil")
        outcomes.append(
            {
                "first rank": np.append(seen, True).argmax() + 1,
                "recall": seen.sum() / rare_mask.sum(),
                "rare confidence": cohorts["confidence"][rare_mask].mean(),
                "common confidence": cohorts["confidence"][~rare_mask].mean(),
                "unseen flagged": new["fits_none"][unseen_mask].mean(),
                "seen flagged": new["fits_none"][~unseen_mask].mean(),
            }
        )
        shutil.rmtree(image_directory / rare)

    # In a random order the first would come at about image 65, and an eighth would be found.
    mean = pd.DataFrame(outcomes).mean()
    assert mean["first rank"] <= 10
    assert mean["recall"] >= 0.8
    assert mean["rare confidence"] < 0.6 < 0.85 < mean["common confidence"]
    assert mean["seen flagged"] < 0.1 < 0.4 < mean["unseen flagged"]
