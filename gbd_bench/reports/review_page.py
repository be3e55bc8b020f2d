"""Render the review page, one HTML file that contains its data, its ES modules and its thumbnails."""

import base64
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from gbd_bench.reports.html import render_template

_TEMPLATES_DIRECTORY = Path(__file__).with_name("templates")
_THUMBNAILS_PER_SHEET = 256  # A sheet is one HTML element of base64 thumbnails.
_MAX_FEATURED_IMAGES = 600  # Featured thumbnails come first in the file, and keep their size if the others shrink.
_IMAGES_PER_CARD = 5

type Encoder = Callable[[Sequence[int], int], list[bytes]]  # Maps (rows, size in pixels) to JPEG or WebP thumbnails.


def render_review_page(data: dict[str, Any], encode: Encoder, sizes: tuple[int, int], **context: object) -> str:
    """Pass `data` to the scripts and `context` to the template. `sizes` are for regular and for featured thumbnails."""
    featured_rows = _select_featured_rows(data)
    featured_sheet = _pack_sheet(encode(featured_rows, sizes[1]))
    thumbnails = encode(range(len(data["images"]["path"])), sizes[0])
    for row in featured_rows:
        thumbnails[row] = b""  # An empty item preserves the indices of the following rows.
    return render_template(
        "review/report.html",
        data=data | {"featured": featured_rows, "sheetSize": _THUMBNAILS_PER_SHEET},
        modules=_build_import_map(),
        featured=featured_sheet,
        sheets=map(_pack_sheet, batched(thumbnails, _THUMBNAILS_PER_SHEET, strict=False)),
        sides=sizes,
        **context,
    )


def _select_featured_rows(data: dict[str, Any]) -> list[int]:
    """Return the rows that the page shows first: the most novel images, those on the cards, and the suggested ones."""
    images = pd.DataFrame({name: data["images"][name] for name in ("cohort", "status", "confidence", "typical")})
    prototypes = images.sort_values("typical", ascending=False, kind="stable")
    borderline = images[images["status"] < data["statuses"].index("labelled")].sort_values(["confidence", "typical"])
    card_rows = [
        row for rows in (prototypes, borderline) for row in rows.groupby("cohort").head(_IMAGES_PER_CARD).index
    ]
    return list(dict.fromkeys([*data["singles"], *card_rows, *data["suggested"]]))[:_MAX_FEATURED_IMAGES]


def _pack_sheet(thumbnails: Iterable[bytes]) -> Markup:
    return Markup(b" ".join(map(base64.b64encode, thumbnails)).decode())


def _build_import_map() -> dict[str, dict[str, str]]:
    """Map each ES module's name to a data URL of its source. The browser links the modules, so no bundler is needed."""
    names = (path.relative_to(_TEMPLATES_DIRECTORY).as_posix() for path in _TEMPLATES_DIRECTORY.glob("review/**/*.js"))
    return {"imports": {name: _encode_module(name) for name in sorted(names)}}


def _encode_module(name: str) -> str:
    # A data URL cannot be the base of a relative import, so rewrite each specifier to its name in the import map.
    source = re.sub(
        r'(?<= from ")\.[^"]+',
        lambda match: posixpath.normpath(posixpath.join(posixpath.dirname(name), match[0])),
        (_TEMPLATES_DIRECTORY / name).read_text("utf-8"),
    )
    return "data:text/javascript;base64," + base64.b64encode(f"{source}//# sourceURL={name}".encode()).decode()
