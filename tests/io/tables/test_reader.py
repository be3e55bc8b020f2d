import csv
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gbd_bench.core.errors import GbdError
from gbd_bench.io.tables import limits
from gbd_bench.io.tables.reader import read_table

CLEAN = "id,prediction\na,3\nb,NA\nc,None\nd,café\n"
EXPECTED = {"id": ["a", "b", "c", "d"], "prediction": ["3", "NA", "None", "café"]}
VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal comma": CLEAN.replace(",", ";").replace("3", "3,0"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "header case and spaces": CLEAN.replace("id,prediction", " ID , Prediction\u00a0"),
    "empty rows": "\n,\n" + CLEAN.replace("\n", "\n\n, \n"),
    "title": 'Results; "final, by id\n\n' + CLEAN,
    "pandas index": pd.DataFrame(EXPECTED).to_csv(),
    "float": CLEAN.replace("3", "3.0"),
    "NumPy's notation": CLEAN.replace("3", f"{3:.18e}"),
    "full-width digits": CLEAN.replace("3", "\uff13"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "quoted": pd.DataFrame(EXPECTED).to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "Excel on Windows": CLEAN.encode("cp1252"),
    "PowerShell": ("#TYPE System.Object\r\n" + CLEAN).encode("utf-16"),
    "NumPy's header": "# " + CLEAN,
    "JSON Lines": pd.DataFrame(EXPECTED).to_json(orient="records", lines=True).replace('"3"', "3.0"),
    "concatenated files": CLEAN.replace("c,None", "id,prediction\nc,None"),
}


def read_content(content, **options):
    Path("table").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table("table", [("id", "path"), "prediction"], **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variants_read_as_the_clean_file(variant):
    assert read_content(VARIANTS[variant], all_columns=True).to_dict("list") == EXPECTED


def test_parquet_is_read_as_text_with_its_index_and_missing_values():
    frame = pd.DataFrame({"ID": ["a", "b", "c"], "prediction": [3.0, None, 2.5], "logits": [[1], [2], [3]]})
    table = read_content(frame.set_index("ID").to_parquet())
    assert table.to_dict("list") == {"id": ["a", "b", "c"], "prediction": ["3", "", "2.5"]}


def test_the_index_contains_line_numbers_and_short_rows_are_padded():
    table = read_content('Title\nid,prediction,note,other\n\na,"two\nlines"\nb,1,seen\n', optional=["note", "absent"])
    assert table.index.tolist() == [4, 6]
    assert table.to_dict("list") == {"id": ["a", "b"], "prediction": ["two\nlines", "1"], "note": ["", "seen"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column 'id' or 'path' and no column 'prediction'"),
        ("Title\nid;cluster\na;1\n", "no column 'prediction'. Its header holds 'id', 'cluster'"),
        ("id,prediction,Prediction\na,1,2\n", "two columns called 'prediction'"),
        ("id,prediction\na,polyp, small\n", "line 2, has 3 cells"),
        ('id,prediction\na,1\nb,"open\nc,2\n', "line 3, cannot be read"),
        (CLEAN.encode("cp1252") + "e,crème".encode(), "mixes UTF-8"),
        (CLEAN.encode("utf-32"), "not text in UTF-8"),
        (b"id,prediction\na,\0\n", "not text in UTF-8"),
        ('{"id": "a", "prediction": 1}\n{"id": "b",', "line 2, is no JSON object"),
        (b"PK\x03\x04", "workbook"),
        (b"," * 1_000_001, "a line over the limit"),
        (pd.DataFrame(EXPECTED).to_parquet()[:-20], "damaged Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_an_invalid_file_is_rejected_with_the_cause(content, cause):
    with pytest.raises(GbdError, match=cause):
        read_content(content)


@pytest.mark.parametrize("limit", ["MAX_ROW_COUNT", "MAX_TABLE_BYTES"])
@pytest.mark.parametrize("content", [CLEAN, pd.DataFrame(EXPECTED).to_parquet()], ids=["csv", "parquet"])
def test_a_table_over_a_limit_is_rejected(monkeypatch, limit, content):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(GbdError, match="over the limit"):
        read_content(content)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([CLEAN.encode(), pd.DataFrame(EXPECTED).to_parquet()]),
    st.lists(st.tuples(st.integers(0, 5000), st.binary(max_size=4) | st.sampled_from([b'"', b"\r", b";"]))),
)
def test_a_corrupt_file_is_read_as_text_or_raises_gbd_error(content, edits):
    for position, patch in edits:
        offset = position % (len(content) + 1)
        content = content[:offset] + patch + content[offset + 1 :]
    with suppress(GbdError):
        assert all(isinstance(cell, str) for cell in read_content(content, all_columns=True).to_numpy().flat)
