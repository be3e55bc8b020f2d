import csv
from pathlib import Path

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from gbd_bench.io.tables.cells import clean_cell
from gbd_bench.io.tables.reader import read_table
from gbd_bench.io.tables.writer import write_table

# The reader rejects a file with a NUL near its start as binary.
TEXT_WITHOUT_NUL = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


def test_formulas_are_escaped():
    write_table("table", pd.DataFrame({"=name": ["=1+1", "+x", "-x", "@x", "\t=1", "-1", "plain"], "n": -2.5}))
    first_cells = [row[0] for row in csv.reader(Path("table").read_text().splitlines())]
    assert first_cells == ["'=name", "'=1+1", "'+x", "'-x", "'@x", "'\t=1", "-1", "plain"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("=+-@'\",;\t\r\n 1.0aé") | TEXT_WITHOUT_NUL, min_size=1, max_size=5))
def test_written_cells_round_trip(cells):
    write_table("table", pd.DataFrame({"id": "x", "prediction": cells}))
    assert read_table("table", ["prediction"])["prediction"].tolist() == list(map(clean_cell, cells))
