from pathlib import Path

import pytest
from PIL import Image

from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.reports.audit import audit
from gbd_bench.splits.split import Split, SplitClass
from tests.images.fixtures import make_image

HTML_LABEL = "<img src=x onerror=alert(1)>"


@pytest.fixture
def manifest(tmp_path):
    one, two, three, four = (make_image(n, (96, 64)) for n in range(4))
    files = {
        "one.png": (one, "a", "p1"), "one.bmp": (one, "a", "p2"),
        "two.png": (two, "a", "p3"), "turned.jpg": (two.transpose(Image.Transpose.ROTATE_90), HTML_LABEL, "p4"),
        "three.png": (three, "a", "p5"), "four.png": (four, HTML_LABEL, "p5"),
        "white.png": (Image.new("RGB", (9, 9), "white"), "", ""),
        "red.png": (Image.new("RGB", (9, 9), "red"), "", ""),
    }  # fmt: skip
    for name, (image, _, _) in files.items():
        image.save(tmp_path / name)
    rows = (f"{name},{label},{patient}" for name, (_, label, patient) in files.items())
    Path("labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    return prepare_custom_dataset("lab", tmp_path, "labels.csv")


@pytest.fixture
def split(manifest):
    ids = manifest.images.set_index("key")["id"]
    labelled, old, new = ["one.png", "three.png"], ["one.bmp", "two.png"], ["turned.jpg", "four.png"]
    classes = [
        SplitClass(name="a", known=True, labelled=list(ids[labelled]), unlabelled=list(ids[old])),
        SplitClass(name=HTML_LABEL, known=False, labelled=[], unlabelled=list(ids[new])),
    ]
    return Split(dataset="lab", setting="longtail", classes=classes)


def get_paths(groups):
    return [{item["path"] for item in group} for group in groups]


def test_a_dataset_is_audited(cli, manifest):
    findings = cli("audit", "lab", "--json").json
    assert get_paths(findings["exact_copies"]) == [{"one.png", "one.bmp"}]
    assert (
        get_paths(findings["near_copies"]) == get_paths(findings["conflicting_labels"]) == [{"two.png", "turned.jpg"}]
    )
    assert get_paths([findings["blank_images"]]) == [{"white.png", "red.png"}]
    assert findings["patients_on_both_sides"] is None
    assert Path(findings["report"]).is_file()


def test_a_split_is_audited_for_leaks(split):
    findings = audit(split).build_summary()
    assert get_paths(findings["copies_on_both_sides"]) == [{"one.png", "one.bmp"}]
    assert get_paths(findings["patients_on_both_sides"]) == [{"three.png", "four.png"}]


@pytest.mark.browser
def test_the_report_shows_thumbnails_and_escapes_labels(split, page):
    audit(split, "audit.html")
    page.goto(Path("audit.html").absolute().as_uri())
    assert page.locator("#conflicting_labels figcaption b").all_inner_texts() == [HTML_LABEL, "a"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10


def test_an_excluded_image_is_shown_with_its_labelled_companion(split, manifest, tmp_path):
    make_image(0, (96, 64)).save(tmp_path / "copy.png")
    Path("more.csv").write_text(f"path,label,patient\ncopy.png,{HTML_LABEL},p9")
    ids = prepare_custom_dataset("lab", tmp_path, ["labels.csv", "more.csv"]).images.set_index("key")["id"]
    known, novel = (next(item for item in split.classes if item.known == flag) for flag in (True, False))
    classes = [known, novel.model_copy(update={"unlabelled": [ids["turned.jpg"]]})]
    left_out = list(ids[["copy.png", "four.png"]])
    findings = audit(Split(dataset="lab", setting="longtail", classes=classes, left_out=left_out), "audit.html")

    assert {"one.png", "one.bmp", "copy.png"} in get_paths(findings.build_summary()["conflicting_labels"])
    companion_paths = {item.path: findings.companions[item.id].path for item in findings.left_out}
    assert companion_paths == {"copy.png": "one.png", "four.png": "three.png"}
    assert (findings.images, findings.patients_on_both_sides) == (5, [])
    section = Path("audit.html").read_text().partition('<section id="left_out">')[2]
    assert all(text in section for text in ("copy.png", "one.png", "Patient p9", "Patient p1"))


def test_a_report_with_a_pdf_extension_is_refused(cli, manifest):
    assert "Use x.html" in cli("audit", "lab", "--report", "x.pdf", code=2).stderr
    assert not Path("x.pdf").exists()


def test_an_audit_replaces_only_an_audit_page(cli, manifest):
    Path("notes.html").write_text("My notes")
    assert "left alone" in cli("audit", "lab", "--out", "notes.html", code=2).stderr
    assert Path("notes.html").read_text() == "My notes"
    cli("audit", "lab")
    cli("audit", "lab")
