import pandas as pd
import pytest

from gbd_bench import GbdError
from gbd_bench.labels.merge import merge_tables
from gbd_bench.labels.options import TableOptions
from gbd_bench.labels.status import Status
from tests.labels.helpers import IMAGE_NAMES, read_labels


def test_tables_are_merged_and_their_conflicts_are_listed(directory, caplog):
    export = "path,label,status,patient | a,x,labelled,hidden-1 | b,x,grouped, | c,x,labelled, | d,,unreviewed,"
    metadata = pd.DataFrame({"dx": ["y", "y", None, "z"], "patient": [7, None, 8, 8], "Hospital": "Ulm"})
    table = read_labels(directory, export, metadata.set_axis(pd.Index(IMAGE_NAMES, name="image")), label_column="dx")
    assert list(zip(table.labels, table.statuses, table.patients, table.extra_columns["site"], strict=True)) == [
        ("", Status.UNREVIEWED, "7", "Ulm"),
        ("y", Status.LABELLED, "", "Ulm"),
        ("x", Status.LABELLED, "8", "Ulm"),
        ("z", Status.LABELLED, "8", "Ulm"),
    ]
    assert table.conflicts == {
        "a.png": "'x' (1.csv, line 2) against 'y' (DataFrame 2, line 1)",
        "b.png": "'y' (DataFrame 2, line 2) against 'x', grouped (1.csv, line 3)",
    }
    assert "a.png: 'x' (1.csv" in caplog.text
    with pytest.raises(GbdError, match=r"a\.png the patients 'p'"):
        read_labels(directory, "path,patient | a,p", "path,patient | a,q")


def test_tiles_are_grouped_by_patient_or_else_by_slide(directory):
    tiles = "path,slide,x,y,level | a,s1,0,0,0 | b,s1,0,1,0 | c,s2,1,0,0 | d,s2,1,1,0"
    table = read_labels(directory, tiles)
    assert (table.class_names, table.patients.tolist()) == ([], ["s1", "s1", "s2", "s2"])
    merged = read_labels(directory, tiles, "path,label,patient | a,x,p")
    assert merged.patients.tolist() == ["p", "p", "s2", "s2"]
    assert [merged.labels["a.png"], *merged.extra_columns.loc["a.png", ["slide", "x"]]] == ["x", "s1", "0"]


def test_merge_of_no_tables_is_empty_and_accepts_no_column_option():
    assert merge_tables([], TableOptions()).paths == []
    with pytest.raises(GbdError, match="Add --labels"):
        merge_tables([], TableOptions(label_column="dx"))
