"""Audit a dataset or a split, and render the findings as an HTML page with thumbnails."""

from pathlib import Path

from gbd_bench.core.ownership import OutputKind, require_replaceable, write_output
from gbd_bench.datasets.manifest import Manifest
from gbd_bench.reports.html import encode_thumbnail, render_template, require_html_path
from gbd_bench.splits.audit import Audit, AuditedImage, ImageGroup, audit_selection
from gbd_bench.splits.selection import load_selection
from gbd_bench.splits.split import Split

_PAGE_OUTPUT = OutputKind.from_page_title("an audit page", "Audit of .*?")
_MAX_GROUPS_PER_SECTION = 48
_MAX_IMAGES_PER_GROUP = 6


def audit(ref: str | Path | Split, report: str | Path | None = None) -> Audit:
    """Audit `ref`, the name of a prepared dataset or a split. `report` is the path of an HTML page to write."""
    if report:
        require_html_path(Path(report))
        require_replaceable(Path(report), _PAGE_OUTPUT)
    selection = load_selection(ref, verify_patients=False)  # Patients that were added later are findings.
    findings = audit_selection(selection)
    if report:
        write_output(Path(report), _render_page(findings, selection.manifest), _PAGE_OUTPUT)
    return findings


def _render_page(findings: Audit, manifest: Manifest) -> str:
    cards: dict[str, list[ImageGroup]] = {kind: getattr(findings, kind) for kind in findings.count_findings()}
    cards["blank_images"] = [[image] for image in findings.blank_images]
    by_companion: dict[AuditedImage | None, ImageGroup] = {}
    for image in findings.left_out or ():
        by_companion.setdefault(findings.companions.get(image.id), []).append(image)
    cards["left_out"] = [[companion, *images] if companion else images for companion, images in by_companion.items()]
    limit = _MAX_GROUPS_PER_SECTION
    ids = sorted({image.id for groups in cards.values() for group in groups[:limit] for image in group})
    read_image, indices = manifest.create_reader(ids), {image_id: index for index, image_id in enumerate(ids)}

    def encode(image_id: str) -> str:
        return encode_thumbnail(read_image(indices[image_id]), max_size=160)

    return render_template("audit.html", audit=findings, cards=cards, limit=limit, select=_select_images, encode=encode)


def _select_images(group: ImageGroup) -> ImageGroup:
    """Select the images to show, preferring one per subset, then one per subset and class."""
    per_class = {(image.side, image.label): image for image in group}.values()
    per_subset = {image.side: image for image in per_class}.values()
    images = list(dict.fromkeys([*per_subset, *per_class, *group]))[:_MAX_IMAGES_PER_GROUP]
    return sorted(images, key=lambda image: (image.side, image.path))
