"""Sites and the novel class count, end to end. The features are synthetic, and the images are placeholders."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from gbd_bench import assign, discover, search
from gbd_bench.core.errors import GbdError
from gbd_bench.discovery.run import DiscoveryRun
from gbd_bench.discovery.search.index import encode_components
from gbd_bench.discovery.validation.sites import SiteSummary, summarise_sites
from tests.methods.scout.helpers import (
    FIRST_SITE_SIZES,
    SECOND_SITE_SIZES,
    apply_site_shift,
    make_gaussian_features,
    make_site_features,
)


def write_collection(directory, features):
    directory.mkdir()
    paths = [f"{row:03}.png" for row in range(len(features))]
    for row, path in enumerate(paths):
        Image.new("RGB", (8, 8), (row % 256, row // 256, 0)).save(directory / path)
    pd.DataFrame({"path": paths, "features": features.tolist()}).to_parquet(directory.with_suffix(".parquet"))
    return paths


@pytest.mark.parametrize("has_site_column", [False, True])
def test_a_site_without_labels_is_aligned_and_reported(cli, tmp_path, has_site_column):
    features, labels, truth, site = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES)
    table = pd.DataFrame({"path": write_collection(tmp_path / "lab", features)})
    table["label"] = np.array(["a", "b", "c", ""])[labels]
    table = table.assign(site=np.array(["Leeds", "Porto"])[site]) if has_site_column else table
    table.to_csv(tmp_path / "labels.csv", index=False)
    output_directory = tmp_path / "out"
    arguments = ["--labels", tmp_path / "labels.csv", "--features", tmp_path / "lab.parquet", "--no-validate"]
    if has_site_column:
        arguments.append("--json")
    outcome = cli("discover", tmp_path / "lab", "--out", output_directory, *arguments)

    cohorts = pd.read_csv(output_directory / "cohorts.csv")
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert cohorts["cohort"].tolist() == np.array(["a", "b", "c", "novel-1", "novel-2"])[truth].tolist()
    assert cohorts["aligned"].tolist() == (site == 1).tolist()
    assert "200 images are from a site with no labels" in page
    assert "Porto" not in page
    if has_site_column:
        validation = outcome.json["trust"]
        assert validation["sites"][1] == {"name": "Porto", "images": 200, "labels": 0, "aligned": True}
        assert validation["count"]["fewest"] <= validation["count"]["estimate"] == 2 <= validation["count"]["most"]
        return
    assert "200 images appear to be from another site" in " ".join(outcome.stderr.split())

    new, _, classes = make_gaussian_features([20] * 5, [], seed=9)
    write_collection(tmp_path / "new", apply_site_shift(new, site=2))
    assigned = assign(output_directory, tmp_path / "new", features=tmp_path / "new.parquet")
    assert assigned["cohort"].tolist() == np.array(["a", "b", "c", "novel-1", "novel-2"])[classes].tolist()
    assert assign(output_directory, tmp_path / "new", features=tmp_path / "new.parquet", sites=False)["fits_none"].all()


def discover_from_features(directory, features, labels, columns=None, **options):
    table = pd.DataFrame({"path": write_collection(directory, features), "label": labels, **(columns or {})})
    options = {"features": directory.with_suffix(".parquet"), "validate": False} | options
    return discover(directory, table, out=directory.with_name("out"), **options)


def test_a_new_site_does_not_change_the_alignment_of_a_fitted_site(tmp_path):
    features, labels, _, _ = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES)
    output_directory = discover_from_features(
        tmp_path / "lab", features, np.array(["a", "b", "c", ""])[labels], clusters=5
    ).report.parent
    (fitted_site_features, _, fitted_site_classes), (new_site_features, _, new_site_classes) = (
        make_gaussian_features([size] * 5, [], seed=9) for size in (2, 30)
    )
    write_collection(
        tmp_path / "new",
        torch.cat([apply_site_shift(fitted_site_features), apply_site_shift(new_site_features, site=2)]),
    )
    assigned = assign(output_directory, tmp_path / "new", features=tmp_path / "new.parquet")
    names = np.array(["a", "b", "c", "novel-1", "novel-2"])
    assert assigned["cohort"].tolist() == names[torch.cat([fitted_site_classes, new_site_classes])].tolist()
    unaligned = assign(output_directory, tmp_path / "new", features=tmp_path / "new.parquet", sites=False)
    pd.testing.assert_frame_equal(assigned[:10], unaligned[:10])
    assert assigned["fits_none"][10:].mean() < 0.5 < unaligned["fits_none"][10:].mean()

    Image.new("RGB", (8, 8), "white").save(tmp_path / "new.png")
    with pytest.raises(GbdError, match=r"precomputed features.*example from its cohorts\.csv"):
        search(output_directory, like=tmp_path / "new.png")


def test_the_search_index_uses_the_site_column_where_sites_overlap(tmp_path):
    features, labels, _, site = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES, strength=0.5)
    names, columns = np.array(["a", "b", "c", ""])[labels], {"site": np.array(["Leeds", "Porto"])[site]}
    output_directory = discover_from_features(tmp_path / "lab", features, names, columns, clusters=5).report.parent
    projection = DiscoveryRun(output_directory).load_model()[1].projection
    stored = DiscoveryRun(output_directory).load_index()
    assert (projection.alignment.predict_sites(features) != site).any()
    codes = stored.index.codes[np.argsort(stored.paths)].astype(int)
    assert np.abs(codes - encode_components(projection(features, site).numpy(), stored.index.whitening)).max() <= 1


def test_the_command_reports_rare_class_results_and_counts_unnamed_cohorts_as_novel(cli, tmp_path):
    features, labels, _ = make_gaussian_features([60, 50, 40, 40], [20, 20, 10])
    table = pd.DataFrame({"path": write_collection(tmp_path / "lab", features)})
    table.assign(label=np.array(["a", "b", "novel-1", ""])[labels]).to_csv(tmp_path / "lab.csv", index=False)
    arguments = ["--labels", tmp_path / "lab.csv", "--features", tmp_path / "lab.parquet"]
    stderr = " ".join(cli("discover", tmp_path / "lab", "--out", tmp_path / "out", *arguments).stderr.split())
    assert "A class of 5 images among" in stderr
    assert "suggest 2 novel classes" in stderr or "uncertain: 2 to" in stderr


def test_candidate_groups_are_on_the_page_and_in_the_table(page, tmp_path):
    features, labels, _ = make_gaussian_features([150, 100], [10, 10], gap=0.5)
    paths = write_collection(tmp_path / "lab", features)
    table = pd.DataFrame({"path": paths, "label": np.array(["a", "b", ""])[labels]})
    options = {"features": tmp_path / "lab.parquet", "validate": False, "sites": False}
    result = discover(tmp_path / "lab", table, out=tmp_path / "out", **options)
    size = (result.cohorts["candidate"] == "candidate-1").sum()
    page.goto(result.report.as_uri())
    assert page.locator("#candidates h4").first.text_content() == f"candidate-1: {size} images"
    assert (
        f"{result.validation.count.fewest} to {result.validation.count.most}" in page.locator("#trust").text_content()
    )


def test_a_few_outliers_do_not_split_a_named_site():
    names, fitted_sites = pd.Series(["a"] * 50 + ["b"] * 50), np.array([0] * 49 + [1] * 51)
    labelled = np.arange(100) < 10
    assert summarise_sites(names, fitted_sites, labelled) == [
        SiteSummary("a", 50, 10, False),
        SiteSummary("b", 50, 0, True),
    ]
    assert summarise_sites(pd.Series([""] * 100), fitted_sites * 0, labelled) == []
