"""`gbd-bench audit`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import DatasetOrSplit, Home, Json, print_result
from gbd_bench.core.errors import format_items


def command(
    source: DatasetOrSplit,
    report_path: Annotated[Path, typer.Option("--report", "--out", help="The HTML report.")] = Path("audit.html"),
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Look for duplicates, conflicting labels, blank images and patients on both sides of a split."""
    from gbd_bench.reports.audit import audit

    findings = audit(source, report_path)
    lines = [f"{findings.source}: {findings.images:,} images (copies are counted in groups)"]
    lines += [f"{count:>8,}  {kind.replace('_', ' ')}" for kind, count in findings.count_findings().items()]
    if patient_groups := findings.patients_on_both_sides:
        lines.append(
            f"Patients on both sides: {format_items((repr(group[0].patient) for group in patient_groups), 10)}."
        )
    lines.append(f"The report is in {report_path}.")
    print_result(as_json, {"report": str(report_path), **findings.build_summary()}, "\n".join(lines))
