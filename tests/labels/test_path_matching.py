import shutil
from pathlib import Path

import pytest

from gbd_bench import GbdError, prepare
from tests.images.fixtures import write_images
from tests.labels.helpers import read_labels, write_table


@pytest.mark.parametrize(
    "row",
    ["site_b/0.png", "{}/site_b/0.png", "D:\\lab\\site_b\\0.png", "site_b/0", "paris/0.png", "{}/paris/0.png"],
)
@pytest.mark.parametrize("subdirectory", ["", "images/"])
def test_path_in_another_directory_matches_no_image(tmp_path, row, subdirectory):
    write_images(tmp_path, [f"site_a/{subdirectory}0.png", f"site_a/{subdirectory}1.png", f"paris/{subdirectory}0.png"])
    prefix, _, name = row.format(tmp_path).replace("\\", "/").rpartition("/")
    other = f"path,label | {prefix}/{subdirectory}{name},wrong"
    for root in (tmp_path / "site_a", tmp_path / "site_a" / subdirectory):
        for text in (other, f"{other} | site_a/{subdirectory}1.png,right"):
            with pytest.raises(GbdError, match="name no image"):
                read_labels(root, text)
        assert read_labels(root, text, skip_missing=True).labels.tolist() == ["right"]


@pytest.mark.parametrize("subdirectory", ["", "oak/"])
def test_missing_directory_matches_only_if_its_name_does(tmp_path, subdirectory):
    london = write_images(tmp_path / "london", [f"{subdirectory}0.png", "elm/1.png"])
    for prefix in ("/no/such/paris/", "D:\\paris\\", "~/paris/"):
        with pytest.raises(GbdError, match="name no image"):
            read_labels(london, f"path,label | {prefix}{subdirectory}0.png,wrong", skip_missing=True)
        moved = read_labels(london, f"path,label | {prefix}london/{subdirectory}0.png,right")
        assert moved.labels.to_dict() == {f"{subdirectory}0.png": "right"}


def test_paths_match_a_copy_link_or_archive_of_their_directory(directory):
    text = f"path,label | {directory}/a.png,x"
    Path("link").symlink_to(directory)
    for root in (shutil.copytree(directory, Path("copy")), Path("link")):
        assert read_labels(root, text).labels.to_dict() == {"a.png": "x"}
    archive = shutil.make_archive("site_a", "zip", directory)
    master = write_table("path,label | site_b/a.png,wrong | site_a/b.png,right")
    assert [info.name for info in prepare("lab", archive, labels=master, skip_missing=True).classes] == ["right"]
