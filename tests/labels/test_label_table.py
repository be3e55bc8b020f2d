import pandas as pd

from gbd_bench import prepare
from gbd_bench.labels.label_table import LabelTable
from gbd_bench.labels.status import Status
from tests.images.fixtures import write_images
from tests.labels.helpers import IMAGE_NAMES, read_labels, write_table


def test_prepare_uses_only_confirmed_labels_from_an_export(directory):
    export = write_table("path,label,status | a,x,labelled | b,y,grouped | c,,rejected | gone.png,,rejected")
    images = prepare("lab", directory, labels=export).images
    assert images.set_index("key")["class"].to_dict() == {"a.png": "x", "b.png": "", "d.png": ""}


def test_sources_record_the_table_and_line_of_each_row(directory):
    table = read_labels(directory, "path,label,status | b,x,grouped", "path,patient | c,q | b,p")
    assert [(source.name, source.is_export, source.has_labels) for source in table.sources] == [
        ("1.csv", True, True),
        ("2.csv", False, False),
    ]
    assert table.sources[1].rows.index.tolist() == [("2.csv", 2, "c.png"), ("2.csv", 3, "b.png")]


def test_reindex_makes_unlisted_paths_blank_and_unreviewed(directory):
    table = read_labels(directory, "path,label,patient | a,x,p").reindex(["b.png", "a.png"])
    assert (table.labels.tolist(), table.patients.tolist()) == (["", "x"], ["", "p"])
    assert table.statuses.tolist() == [Status.UNREVIEWED, Status.LABELLED]


def test_fill_missing_replaces_only_blanks_and_pseudonyms(directory):
    table = read_labels(directory, "path,label,patient | a,x,hidden-1 | b,x,p | c,x,")
    filled = table.fill_missing(pd.DataFrame({"patient": "q", "site": "Ulm"}, IMAGE_NAMES, dtype=object))
    assert filled.extra_columns.to_dict("list") == {"patient": ["q", "p", "q", "q"], "site": ["Ulm"] * 4}
    assert filled.labels.tolist() == ["x", "x", "x", ""]
    assert table.extra_columns.to_dict("list") == {"patient": ["hidden-1", "p", ""]}


def test_ground_truth_excludes_rejected_images_and_grouped_labels(directory):
    table = read_labels(directory, "path,label,status | a,x,labelled | b,y,grouped | c,,rejected")
    truth = table.select_ground_truth(IMAGE_NAMES)
    assert truth.labels.to_dict() == {"a.png": "x", "b.png": "", "d.png": ""}
    assert truth.statuses.tolist() == [Status.LABELLED, Status.UNREVIEWED, Status.UNREVIEWED]
    assert table.class_names == ["x", "y"]


def test_slide_directory_is_a_patient_and_not_a_class():
    slides = {"set/oak/s1", "set/s2"}
    table = LabelTable().reindex(["set/oak/s1/0.png", "set/s2/0.png", "set/elm/0.png"])
    table = table.group_by_slide(slides).label_by_directory("set/", slides, ())
    assert table.patients.tolist() == ["set/oak/s1", "set/s2", ""]
    assert table.labels.tolist() == ["oak", "", "elm"]
    assert table.statuses.tolist() == [Status.LABELLED, Status.UNREVIEWED, Status.LABELLED]


def test_directories_do_not_override_an_empty_label_column(tmp_path):
    write_images(tmp_path, ["oak/0.png"])
    assert read_labels(tmp_path, "path,label | 0,").label_by_directory("", (), ()).class_names == []
    assert read_labels(tmp_path, "path,patient | 0,p").label_by_directory("", (), ()).class_names == ["oak"]


def test_reading_does_not_modify_the_callers_dataframe(directory):
    frame = pd.DataFrame({"path": ["a", "b"], "label": ["1.0", "y"], "status": ["labelled", "rejected"]})
    original = frame.copy()
    read_labels(directory, frame)
    assert frame.equals(original) and not frame.attrs
