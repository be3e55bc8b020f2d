"""Render self-contained HTML pages, with inlined resources and escaped user text."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from gbd_bench.core.errors import GbdError
from gbd_bench.core.version import __version__
from gbd_bench.scoring.metrics import format_percentage

if TYPE_CHECKING:
    from PIL.Image import Image


def render_template(name: str, /, **context: object) -> str:
    return _get_environment().get_template(name).render(context)


def require_html_path(path: Path) -> None:
    """Raise if the extension of `path`, the value of `--report`, names a format other than HTML."""
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise GbdError(
            f"--report writes HTML, so it cannot write {path}. Use {path.with_suffix('.html')}, "
            "which a browser can print to PDF."
        )


def encode_thumbnail(image: Image, max_size: int) -> str:
    """Return the data URL of a JPEG thumbnail whose width and height are at most `max_size` pixels."""
    thumbnail = image.convert("RGB")
    thumbnail.thumbnail((max_size, max_size))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


@cache
def _get_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gbd_bench.reports")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(points=format_percentage, thousands="{:,}".format)
    environment.globals["version"] = __version__
    return environment
