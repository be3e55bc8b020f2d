"""Write the report of a run or a sweep: a page, or one of its figures."""

from collections.abc import Sequence
from pathlib import Path

from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.ownership import OutputKind, require_replaceable, write_output
from gbd_bench.reports.figures import encode_figure
from gbd_bench.reports.run_page import RunReport
from gbd_bench.reports.sweep_page import SweepReport
from gbd_bench.runs.directory import REPORT_FILE
from gbd_bench.runs.result import RESULT_FILE
from gbd_bench.splits.split import Split

_PAGE_SUFFIXES, _FIGURE_SUFFIXES = (".html", ".htm"), (".pdf", ".svg")
_FIGURE_OUTPUT = OutputKind("a sweep's figure")  # The key is stored data. It also covers a run's figures.


def report(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    figure: str | None = None,
    metrics: str | Sequence[str] | None = None,
    split: str | Path | Split | None = None,
    backbone: str | Path | None = None,
    trust: bool = False,
) -> Path:
    """Render the run or the sweep in `folder` as a self-contained page or as one figure, and return its path.

    On a page, a section whose files, images or weights are unavailable is replaced by the error message.

    Args:
        out: The output path, by default `report.html` in `folder`. A .pdf or .svg holds one figure and its legend.
        figure: That figure's name. A sweep has `methods`, and a curve for each axis, under the axis's name. A run may
            have `recall`, `confusion`, `curves`, `scores`, `embedding`, `embedding-matched`, `embedding-errors`
            and `maps`.
        metrics: The metrics and costs that a sweep's report shows. The default is the headline metrics.
        split: The run's split, if it is neither frozen nor in `folder`.
        backbone: The run's weights, if they have moved.
        trust: Whether to execute the plug-ins that the run names. The directory may come from an untrusted source.
    """
    directory = Path(folder)
    output_path = Path(out or directory / REPORT_FILE)
    suffix = output_path.suffix.lower()
    if suffix not in _PAGE_SUFFIXES + _FIGURE_SUFFIXES or output_path.is_dir():
        raise GbdError(f"Give --out a file whose name ends in .html, .htm, .pdf or .svg, not {output_path}.")
    source: RunReport | SweepReport
    if not (directory / RESULT_FILE).exists() and any(directory.rglob(RESULT_FILE)):
        source = SweepReport(directory, [metrics] if isinstance(metrics, str) else metrics)
    else:
        source = RunReport(directory, split, backbone, trust)
        if metrics:
            raise GbdError(f"--metric chooses the metrics of a sweep's report, and {directory} is one run. Drop it.")
    if suffix in _PAGE_SUFFIXES and figure is None:
        require_replaceable(output_path, source.page_output)
        write_output(output_path, source.render_page(), source.page_output)
        return output_path
    builders = source.list_figures()
    if (name := source.default_figure if figure is None else figure) is None:
        raise GbdError(f"A {suffix} file holds one figure. Give --figure one of: {', '.join(builders)}.")
    if name not in builders:
        raise make_unknown_name_error("figure", name, builders)
    if suffix not in _FIGURE_SUFFIXES:
        raise GbdError(f"--figure needs an --out that ends in .pdf or .svg, such as {name}.pdf.")
    require_replaceable(output_path, _FIGURE_OUTPUT)
    write_output(output_path, encode_figure(builders[name](), suffix[1:]), _FIGURE_OUTPUT)
    return output_path
