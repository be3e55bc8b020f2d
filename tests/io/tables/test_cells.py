from gbd_bench.io.tables.cells import clean_cell, normalise_path


def test_normalise_path_unifies_separators_and_unicode():
    assert normalise_path(".\\cafe\u0301\\\\a.png") == "café/a.png"


def test_negative_zero_is_normalised_to_zero():
    cells = ["-0.0", "0.0", "-1.0", "-0.5", "-10.0"]
    assert list(map(clean_cell, cells)) == ["0", "0", "-1", "-0.5", "-10"]
