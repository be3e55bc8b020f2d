import re
import zipfile
from datetime import date
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from gbd_bench import GbdError
from gbd_bench.io.tables.reader import read_table
from gbd_bench.labels.status import Status
from tests.images.fixtures import write_images
from tests.labels.helpers import read_labels, write_table


def test_bare_names_do_not_override_a_column_with_directories(tmp_path):
    write_images(tmp_path, ["site_a/0.png", "site_a/1.png"])
    master = "image_id,image_path,dx | 0,site_b/0.png,wrong | 1,site_a/1.png,right"
    assert read_labels(tmp_path / "site_a", master, skip_missing=True).labels.to_dict() == {"1.png": "right"}
    numbered = "id,file_name,dx | 0,1.png,one | 1,2.png,two"
    assert read_labels(tmp_path / "site_a", numbered, skip_missing=True).labels.to_dict() == {"1.png": "one"}


def test_repeated_file_name_matches_in_its_class_directory(tmp_path):
    write_images(tmp_path, ["oak/0.png", "elm/0.png"])
    table = read_labels(tmp_path, "Filename,Class | 0.png,Oak | 0.png,elm")
    assert table.labels.to_dict() == {"elm/0.png": "elm", "oak/0.png": "Oak"}


def test_spreadsheet_error_is_not_a_class(directory):
    assert read_labels(directory, "path,label | a,#N/A | b,N/A").labels.tolist() == ["", "N/A"]


def test_workbook_is_read_as_displayed(directory):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("Images")
    for row in (["Study 4"], [], ["File name", "Dx", "Patient"], ["a", 1, 756123000001], ["b", "frêne"]):
        sheet.append(row)
    sheet.merge_cells("C4:C5")

    def save_and_read():
        book.save("book.xlsx")
        table = read_labels(directory, Path("book.xlsx"))
        return list(zip(table.labels, table.patients, strict=True))

    assert save_and_read() == [("1", "756123000001"), ("frêne", "756123000001")]
    sheet["B4"] = date(2027, 1, 2)
    with pytest.raises(GbdError, match=r"line 4.*a date"):
        save_and_read()
    book.copy_worksheet(sheet)["B4"] = "elm"
    with pytest.raises(GbdError, match="several sheets"):
        save_and_read()
    sheet.sheet_state = "hidden"
    assert save_and_read()[0] == ("elm", "756123000001")


def write_workbook(rows, changes=None):
    """Save `rows` with openpyxl, and apply the regular expression `changes` to imitate another program's XML."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("book.xlsx", "w") as changed:
        for name in plain.namelist():
            text = plain.read(name).decode()
            for old, new in (changes or {}).items():
                text = re.sub(old, new, text)
            changed.writestr(name, text)
    return Path("book.xlsx")


EMPTY_VALUE_PATTERN = "<v ?/>|<v></v>"


@pytest.mark.parametrize("changes", [{}, {EMPTY_VALUE_PATTERN: "<v>0</v>"}], ids=["openpyxl", "XlsxWriter"])
def test_uncalculated_formula_is_rejected_only_in_a_used_column(directory, changes):
    rows = [["path", "label", "patient", "note"], ["a", "x", "p", "=1+1"], ["b", "y", "q"]]
    assert read_labels(directory, write_workbook(rows, changes)).labels.tolist() == ["x", "y"]
    for index, role in enumerate(["image", "label", "patient"]):
        book = write_workbook([*rows[:2], [*rows[2][:index], "=A2", *rows[2][index + 1 :]]], changes)
        with pytest.raises(GbdError, match=f"line 3, has a formula without a saved value for the {role}"):
            read_labels(directory, book, skip_missing=True)
        with pytest.raises(GbdError, match="line 3, has a formula"):
            read_table(book, ["path", "label", "patient"])
    with pytest.raises(GbdError, match="line 3, has a formula"):
        read_labels(directory, write_workbook([["path", "x", "y"], ["a", 1, 0], ["b", 0, "=1-B3"]], changes))


def test_calculated_formula_yields_its_value(directory):
    rows = [["path", "label"], ["a", "=1-1"], ["b", '=""']]
    excel = {
        ' fullCalcOnLoad="1"': "",
        f"(1-1</f>)({EMPTY_VALUE_PATTERN})": r"\1<v>0</v>",
        '<c r="B3"': '<c r="B3" t="str"',
    }
    assert read_labels(directory, write_workbook(rows, excel)).labels.tolist() == ["0", ""]


@pytest.mark.parametrize("other", ["accepted", "", "unreviewed", "Rejected"])
def test_status_column_outside_an_export_rejects_no_image(directory, other):
    third = "pending" if other == "unreviewed" else other
    table = read_labels(directory, f"path,label,status | a,x,rejected | b,y,{other} | c,y,{third}")
    assert table.statuses.tolist() == [Status.LABELLED] * 3
    assert table.extra_columns["lab_status"].tolist() == ["rejected", other, third]


def test_table_without_a_label_column_is_not_an_export(directory):
    patients = read_labels(directory, "path,patient,status | a,p,rejected | b,q,", label_column="none")
    assert Status.REJECTED not in patients.statuses.tolist()
    export = read_labels(directory, "path,label,status | a,,rejected | b,x,", label_column="none")
    assert Status.REJECTED in export.statuses.tolist()


@pytest.mark.parametrize("is_legacy_dataset", [False, True])
def test_repeat_without_the_table_does_not_relabel_by_directory(cli, tmp_path, home, is_legacy_dataset):
    command = "prepare", "lab", "--from", write_images(tmp_path, ["ulm/a.png", "rom/b.png"]), "--json"
    cli(*command, "--labels", write_table("path,label,patient | a,x,p | b,y,q"))
    if is_legacy_dataset:
        (home / "datasets/lab/labelled-by.txt").unlink()
    assert "--folder-labels" in cli(*command, code=2).stderr
    assert sorted(pd.read_parquet(home / "datasets/lab/manifest.parquet")["patient"]) == ["p", "q"]
    assert cli(*command, "--folder-labels").json["classes"] == cli(*command).json["classes"] == {"rom": 1, "ulm": 1}
