import pytest

from gbd_bench import GbdError
from tests.images.fixtures import write_images
from tests.labels.helpers import read_labels


@pytest.mark.parametrize(
    ("column", "matching", "other", "root"),
    [
        ("site", "site_a", "site_b", "site_a"),
        ("origin", "Site A", "Site B", "site_a/images"),
        ("centre_id", "1", "2", "centre01"),
        ("hospital", "London", "Paris", "london"),
        ("folder", "D:\\london", "D:\\paris", "london"),
        ("patient", "p7", "P8", "P007"),
    ],
)
def test_row_whose_column_names_another_directory_matches_no_image(tmp_path, column, matching, other, root):
    directory = write_images(tmp_path / root, ["0.png", "1.png"])
    wrong = f"image,label,{column} | 0.png,wrong,{other}"
    master = f"{wrong} | 1.png,right,{matching} | 1.png,wrong,{other}"
    for text in [master] if column == "hospital" else [master, wrong]:
        with pytest.raises(GbdError, match=f"name no image: '0.png' .line 2: its '{column}' is"):
            read_labels(directory, text)
    for root in (directory, tmp_path):
        assert read_labels(root, master, skip_missing=True).labels.tolist() == ["right"]


@pytest.mark.parametrize(
    ("root", "text"),
    [
        ("images", "image,label,site | 0,x,back | 1,y,scalp"),
        ("oak", "image,label,first_rater | 0,x,oak | 1,y,x"),
        ("train", "image,label,split | 0,x,train | 1,y,val"),
        ("ham10000", "image,label,lesion_id | 0,x,HAM_0000001 | 1,y,HAM_0000002"),
        ("1", "image,label,visit | 0,x,1 | 1,y,2"),
        ("site_a", "image,label,site | site_a/0,x,site_b | site_a/1,y,site_a"),
    ],
)
def test_other_columns_are_not_read_as_directories(tmp_path, root, text):
    assert read_labels(write_images(tmp_path / root, ["0.png", "1.png"]), text).labels.tolist() == ["x", "y"]
