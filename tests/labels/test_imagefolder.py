import json
import shutil

from gbd_bench import prepare
from tests.images.fixtures import write_images
from tests.labels.helpers import get_labels


def test_imagefolder_metadata_applies_to_its_directory(tmp_path):
    write_images(tmp_path, ["train/a/0.png", "train/b/1.png", "test/a/0.png"])
    (tmp_path / "train/metadata.csv").write_text("file_name,label\na/0.png,oak\nb/1.png,elm\ngone.png,oak")
    (tmp_path / "test/metadata.jsonl").write_text(json.dumps({"file_name": "a/0.png", "label": "ash"}))
    expected = {"train/a/0.png": "oak", "train/b/1.png": "elm", "test/a/0.png": "ash"}
    assert get_labels(prepare("lab", tmp_path)) == expected
    assert get_labels(prepare("packed", shutil.make_archive("packed", "zip", tmp_path))) == expected
    assert set(get_labels(prepare("lab", tmp_path, folder_labels=True)).values()) == {"a", "b"}


def test_metadata_without_labels_falls_back_on_directory_labels(tmp_path):
    write_images(tmp_path, ["oak/0.png", "elm/1.png"])
    (tmp_path / "metadata.csv").write_text("file_name,caption,subject\noak/0.png,A tree,p\nelm/1.png,Bark,q")
    images = prepare("lab", tmp_path).images
    assert set(images["class"] + images["patient"]) == {"oakp", "elmq"}
