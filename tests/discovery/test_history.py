"""State that passes between discovery runs, and data that stays out of the page. Node.js replaces the browser."""

import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.discovery.history.numbering import number_cohorts
from tests.discovery.helpers import (
    export_without_browser,
    get_cohort_by_path,
    get_novel_names,
    get_paths_by_cohort,
    make_label_rows,
    read_page_data,
    write_rows,
)

EXTRA_COLUMNS = ["patient", "site", "serology", "note"]


@pytest.fixture
def full_labels_path(tmp_path):
    return write_rows(tmp_path / "lab.csv", make_label_rows())


def read_output(result, name):
    return pd.read_csv(result.report.with_name(name), dtype=str, keep_default_na=False)


def read_extra_columns(result):
    return read_output(result, "cohorts.csv").set_index("path")[EXTRA_COLUMNS].to_dict("index")


def get_expected_columns(result):
    return {
        row["path"]: {name: row[name] for name in EXTRA_COLUMNS}
        for row in make_label_rows()
        if row["path"] in get_cohort_by_path(result)
    }


def find_page_rows(result, *paths):
    order = read_page_data(result)["images"]["path"]
    return [order.index(path) for path in paths]


def make_rename_step(result, old, new):
    return {"kind": "rename", "cohort": read_page_data(result)["cohorts"].index(old), "name": new}


@pytest.mark.parametrize("hide_names", [False, True])
def test_random_reviews_survive_export_and_import(
    run_discovery, full_labels_path, image_directory, tmp_path, hide_names
):
    rng = np.random.default_rng(int(hide_names))
    result = run_discovery(full_labels_path, hide_names=hide_names)
    names = ["1", "1.0", "007", "1-2", "2-Jan", "TRUE", "=A1", "'7", 'é, "x"', "NA"]
    files, damaged_files = sorted(image_directory.rglob("*.png")), {}
    for number in range(4):
        export = tmp_path / f"export-{number}.csv"
        expected_rows = export_without_browser(result, export, *rng.integers(1000, size=(12, 6)).tolist(), names=names)
        for file, content in damaged_files.items():
            file.write_bytes(content)
        damaged_files = {files[index]: files[index].read_bytes() for index in rng.choice(len(files), 8, replace=False)}
        for index, file in enumerate(damaged_files):
            if index % 2:
                file.unlink()
            else:
                file.write_text("corrupt")

        result = run_discovery(export, out=f"out-{number // 2}", clusters="auto", hide_names=hide_names)
        imported_rows = export_without_browser(result, tmp_path / "untouched.csv")
        reviewed_rows = [
            {path: row for path, row in rows.items() if row[1] != "unreviewed"}
            for rows in (expected_rows, imported_rows)
        ]
        assert reviewed_rows[0] == reviewed_rows[1]
        assert read_extra_columns(result) == get_expected_columns(result)


def test_a_label_survives_an_unreadable_file_and_a_rejected_file_may_be_deleted(
    run_discovery, image_directory, tmp_path
):
    first = run_discovery()
    export = tmp_path / "export.csv"
    export_without_browser(first, export, {"kind": "reject", "chosen": find_page_rows(first, "blue/blue 0.png")})
    (image_directory / "blue/blue 0.png").unlink()
    content = (image_directory / "red/red 0.png").read_bytes()
    (image_directory / "red/red 0.png").write_bytes(content[:40])
    second = run_discovery(export)
    assert list(second.skipped) == ["red/red 0.png"] and len(second.cohorts) == 58

    export_without_browser(second, export, make_rename_step(second, "red", "crimson"))
    (image_directory / "red/red 0.png").write_bytes(content)
    row = run_discovery(export).cohorts.set_index("path").loc["red/red 0.png"]
    assert (row["cohort"], row["status"]) == ("crimson", "labelled")


def test_hidden_names_resolve_after_files_are_moved_or_duplicates_deleted(
    run_discovery, full_labels_path, image_directory, tmp_path
):
    shutil.copy(image_directory / "red/red 9.png", image_directory / "a copy.png")
    first = run_discovery(full_labels_path, hide_names=True)
    export = tmp_path / "export.csv"
    page_paths = read_output(first, "stand-ins.csv").query("stand_in.str.startswith('Image')")["value"].tolist()
    export_without_browser(first, export, {"kind": "reject", "chosen": [page_paths.index("a copy.png")]})
    (image_directory / "a copy.png").unlink()
    (image_directory / "red/red 0.png").rename(image_directory / "moved.png")
    rows = run_discovery(export).cohorts.set_index("path")[["status", "note"]]
    assert rows.loc["moved.png"].tolist() == ["labelled", "Confidential red 0"]
    assert rows.loc["red/red 9.png"].tolist() == ["unreviewed", "Confidential red 9"]


def test_two_reviews_are_merged_and_their_conflicts_listed(
    cli, run_discovery, full_labels_path, image_directory, tiny_backbone, tmp_path
):
    first = run_discovery(full_labels_path)
    one, other, both = ([row] for row in find_page_rows(first, "blue/blue 0.png", "blue/blue 1.png", "blue/blue 2.png"))
    first_steps = [{"kind": "move", "chosen": one + both, "name": "sky"}, make_rename_step(first, "red", "crimson")]
    export_without_browser(first, tmp_path / "first.csv", *first_steps)
    export_without_browser(first, tmp_path / "second.csv", {"kind": "move", "chosen": other + both, "name": "sea"})

    tables = [word for name in ("lab", "first", "second") for word in ("--labels", tmp_path / f"{name}.csv")]
    outcome = cli(
        "discover", image_directory, *tables, "--out", tmp_path / "out", "--backbone", tiny_backbone, "--no-validate"
    )
    labelled = read_output(first, "cohorts.csv").query("status == 'labelled'").set_index("path")["cohort"]
    expected = {f"{old}/{old} {n}.png": new for old, new in [("red", "crimson"), ("green", "green")] for n in range(6)}
    assert labelled.to_dict() == expected | {"blue/blue 0.png": "sky", "blue/blue 1.png": "sea"}
    conflicts = read_output(first, "conflicts.csv").set_index("path")["conflict"]
    assert set(conflicts.index) == {"blue/blue 2.png", *(f"red/red {n}.png" for n in range(6))}
    assert "'sky'" in conflicts["blue/blue 2.png"] and "'sea'" in conflicts["blue/blue 2.png"]
    assert "blue/blue 2.png" in outcome.stderr


def test_the_original_table_does_not_revert_a_review_in_later_runs(run_discovery, full_labels_path, tmp_path):
    export = tmp_path / "export.csv"
    result = run_discovery(full_labels_path)
    reopen_step = {"kind": "reopen", "chosen": find_page_rows(result, "green/green 0.png")}
    for steps in ([make_rename_step(result, "red", "crimson"), reopen_step], []):
        export_without_browser(result, export, *steps)
        result = run_discovery([full_labels_path, export])
        labelled = result.cohorts.query("status == 'labelled'")
        assert labelled["cohort"].value_counts().to_dict() == {"crimson": 6, "green": 5}


def test_the_page_contains_only_the_values_of_shown_columns(first_run, run_discovery, full_labels_path):
    text = first_run.report.read_text()
    assert not [
        word for word in ("Zzyzx", "Qwyx", "Xanadu", "Seropositive", "serology", "Confidential") if word in text
    ]
    assert [source["column"] for source in read_page_data(first_run)["sources"]] == ["patient", "site"]
    assert read_extra_columns(first_run) == get_expected_columns(first_run)

    text = run_discovery(full_labels_path, show_columns=["Site", "note"]).report.read_text()
    assert "Xanadu" in text and "Confidential red 3" in text and "Zzyzx" not in text
    with pytest.raises(GbdError, match=r"'ward'.*'patient', 'site'"):
        run_discovery(full_labels_path, show_columns=["ward"])


def test_an_export_whose_run_is_missing_keeps_patient_groups_and_logs_a_warning(
    first_run, run_discovery, full_labels_path, tmp_path, caplog
):
    export_without_browser(first_run, tmp_path / "export.csv")
    result = run_discovery(tmp_path / "export.csv")
    assert "was not found" in caplog.text
    patients = result.cohorts["patient"]
    assert patients.str.startswith("hidden-").all()
    assert patients.factorize()[0].tolist() == first_run.cohorts["patient"].factorize()[0].tolist()
    result = run_discovery([tmp_path / "export.csv", full_labels_path])
    assert read_extra_columns(result) == get_expected_columns(result)


def test_an_export_of_release_0_1_with_hidden_names_is_imported(
    run_discovery, full_labels_path, image_directory, tmp_path
):
    lines = ["path,label,status,patient"]
    for number in range(4):
        digest = hashlib.sha256((image_directory / f"blue/blue {number}.png").read_bytes()).hexdigest()
        lines.append(f"image-{digest[:16]},sky,{'grouped' if number else 'labelled'},patient {number // 2 + 1}")
    (tmp_path / "old.csv").write_text("\n".join(lines))
    rows = run_discovery(tmp_path / "old.csv").cohorts.query("status != 'unreviewed'")
    assert rows["status"].tolist() == ["labelled", "grouped", "grouped", "grouped"]
    assert (set(rows["cohort"]), rows["patient"].tolist()) == ({"sky"}, ["hidden-1"] * 2 + ["hidden-2"] * 2)
    result = run_discovery([tmp_path / "old.csv", full_labels_path])
    assert read_extra_columns(result) == get_expected_columns(result)


def test_a_cohort_keeps_its_number_and_numbers_are_not_reused(run_discovery, tmp_path):
    first = run_discovery()
    export = tmp_path / "export.csv"
    export_without_browser(first, export, make_rename_step(first, "novel-1", "named"))
    second = run_discovery(export, out="second")
    assert get_paths_by_cohort(second) == {
        name.replace("novel-1", "named"): paths for name, paths in get_paths_by_cohort(first).items()
    }

    export_without_browser(second, export, make_rename_step(second, "novel-3", "too"))
    third = run_discovery(export, out="third", clusters=7)
    assert set(get_paths_by_cohort(third)) - {"red", "green", "named", "too", "novel-2", "novel-5"} == {"novel-4"}


def test_a_cohort_inherits_a_number_only_if_the_jaccard_index_exceeds_one_half():
    previous = pd.Series([*["novel-1"] * 4, *["novel-2"] * 4, *["novel-3"] * 2])
    current = pd.Series([*"aaab", *"ccdd", *"ee"])
    names = number_cohorts([*"abcde"], current, [previous], reserved_names={"novel-3"}, last_number=7)
    assert names == ["novel-1", "novel-8", "novel-9", "novel-10", "novel-11"]


def test_patients_are_counted_by_cohort(first_run):
    counts = pd.read_csv(first_run.report.with_name("patients.csv"), index_col="patient")
    blue = get_novel_names(first_run)[0]
    assert counts.loc["Zzyzx"].to_dict() == {name: 9 * (name == blue) for name in get_paths_by_cohort(first_run)}
    assert counts.loc["Qwyx 5"].to_dict() == {name: int(name != blue) for name in get_paths_by_cohort(first_run)}
    assert counts.shape == (13, 5)


def test_labels_may_be_a_dataframe_and_colliding_columns_are_prefixed(run_discovery):
    table = pd.DataFrame(make_label_rows()).assign(cohort=range(60)).replace("", None)
    rows = run_discovery(table).cohorts.set_index("path")
    assert rows.loc["red/red 3.png", ["cohort", "status", "lab_cohort"]].tolist() == ["red", "labelled", "3"]


def test_a_users_file_with_the_name_of_an_output_moves_to_the_history_directory(run_discovery, tmp_path):
    output_directory = run_discovery().report.parent
    for name in ("model.json", "patients.csv", "round.json"):
        (output_directory / name).write_text(f"user data in {name}")
    run_discovery()
    assert all(
        (output_directory / "earlier/1" / name).read_text() == f"user data in {name}"
        for name in ("model.json", "patients.csv", "round.json")
    )
