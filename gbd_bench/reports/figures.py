"""Create Matplotlib figures in the pages' style, and serialise them reproducibly."""

import io
import math
from collections.abc import Callable, Sequence

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

KNOWN_COLOUR, NOVEL_COLOUR = "#2a7fc1", "#e0762b"  # Both are legible on the light and on the dark theme.

type FigureBuilders = dict[str, Callable[[], Figure]]  # By the name that `report --figure` takes.
_TITLE_INCHES = 0.32


def create_axes(size_inches: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size_inches)
    return figure, _style_axes(figure.subplots())


def create_panel_grid(
    sections: Sequence[tuple[str, float]],
    panel_count: int,
    max_columns: int,
    panel_width: float,
    gaps: tuple[float, float],
) -> tuple[Figure, list[list[Axes]]]:
    """Create `panel_count` panels for each of `sections`, a (title, panel height). All lengths are in inches.

    The panels have a fixed size, and `encode_figure` extends the page to include labels and legends of any length.

    Args:
        gaps: The space between two columns, and below each row.
    """
    row_count = math.ceil(panel_count / max_columns)
    column_count = math.ceil(panel_count / row_count)
    width = column_count * (panel_width + gaps[0]) - gaps[0]
    height = sum(
        (_TITLE_INCHES if title else 0) + row_count * (_TITLE_INCHES + panel_height + gaps[1])
        for title, panel_height in sections
    )
    figure, top, panels = Figure(figsize=(width, height)), height, []
    for title, panel_height in sections:
        if title:
            top -= _TITLE_INCHES
            figure.text(0, top / height, title, weight="bold", size=10, va="bottom")
        row_height, section_panels = _TITLE_INCHES + panel_height + gaps[1], []
        for index in range(panel_count):
            row, column = divmod(index, column_count)
            left, bottom = column * (panel_width + gaps[0]), top - (row + 1) * row_height + gaps[1]
            bounds = (left / width, bottom / height, panel_width / width, panel_height / height)
            section_panels.append(_style_axes(figure.add_axes(bounds)))
        top -= row_count * row_height
        panels.append(section_panels)
    return figure, panels


def _style_axes(axes: Axes) -> Axes:
    axes.grid(color="grey", alpha=0.18)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as a deterministic `svg` or `pdf` file. A `$` in a label is not parsed as mathtext."""
    for text in figure.findobj(Text):
        if text.get_text() and "\\mathdefault" not in text.get_text():  # The ticks of log axes need mathtext.
            text.set_parse_math(False)
    buffer = io.BytesIO()
    metadata = dict.fromkeys(["CreationDate"] if file_format == "pdf" else ["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gbd-bench", "pdf.fonttype": 42}):
        figure.savefig(buffer, format=file_format, bbox_inches="tight", transparent=True, metadata=metadata)
    return buffer.getvalue()


def render_svg(figure: Figure) -> Markup:
    """Return `figure` as inline SVG whose black strokes use the page's text colour."""
    svg = encode_figure(figure, "svg").decode()
    svg = svg[svg.index("<svg") :].replace("stroke: #000000", "stroke: currentColor")
    return Markup(svg.replace("<svg", '<svg class="plot" role="img"', 1))
