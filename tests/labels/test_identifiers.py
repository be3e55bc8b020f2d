import pytest

from gbd_bench import GbdError
from tests.labels.helpers import read_labels


def test_spellings_of_one_patient_are_merged(directory, caplog):
    table = read_labels(directory, "path,label,patient | a,x,P7 | b,x,p7 | c,x,007 | d,x,7.0")
    assert table.patients.tolist() == ["P7", "P7", "007", "007"]
    assert "'P7' and 'p7'" in caplog.text
    table = read_labels(directory, "path,label,patient | a,x,P007 | b,x,P7 | c,x,p-7 | d,x,P70")
    assert table.patients.tolist() == ["P007", "P007", "P007", "P70"]


def test_labels_are_read_as_text(directory, caplog):
    assert read_labels(directory, "path,label | a,1.0 | b,1 | c,007 | d,7").labels.tolist() == ["1.0", "1", "007", "7"]
    assert "kept apart" in caplog.text
    assert read_labels(directory, "path,label | a,1.0 | b, | c,2.0").labels.tolist() == ["1", "", "2"]  # From pandas.
    export = "path,label,status | a,1.0,labelled | b,'007,labelled | c,'1-2,grouped | d,'2-Jan,labelled"
    assert read_labels(directory, export).labels.tolist() == ["1.0", "007", "1-2", "2-Jan"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,x,7.56123E+11", "rounded number"),
        ("7.56123E+11,x,p", "rounded number"),
        ("a,2-Sep,p", "a date"),
        ("a,x,02. Okt", "a date"),
        ("a,x,1.23E+03", "rounded number"),
        ("a,['x'],p", "list of labels"),
    ],
)
def test_identifier_corrupted_by_a_spreadsheet_is_rejected(directory, row, cause):
    with pytest.raises(GbdError, match=cause):
        read_labels(directory, f"path,label,patient | b,x,q | {row}", skip_missing=True)
