"""`gbd-bench evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, PredictionsSplit, console, print_json
from gbd_bench.core.logging import escape_control_characters, logger


def command(
    predictions: Annotated[
        Path, typer.Argument(help="A table with the columns id, prediction and optionally novelty, or a run directory.")
    ],
    split: PredictionsSplit = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML page with the confusion matrix.")] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Score predictions: All, Old and New under one matching."""
    from gbd_bench.runs.evaluate import evaluate
    from gbd_bench.runs.result import RESULT_FILE, read_result
    from gbd_bench.scoring.terminal import build_score_tables
    from gbd_bench.splits.suite import is_frozen

    score = evaluate(predictions, split)
    frozen = is_frozen(score.split)
    name_accuracy = None if predictions.is_dir() else score.named  # A run's clusters are numbers, not names.
    result = read_result(predictions) if (predictions / RESULT_FILE).is_file() else None
    collapse, warnings = (result.collapse, result.warnings) if result else ([], [])
    cautions = [f"{' '.join(collapse)} Do not rely on this result.", *warnings] if collapse else warnings
    if report is not None:
        from gbd_bench.reports.score_page import write_score_page

        write_score_page(score, report, name_accuracy, cautions)
        logger.info(f"Wrote {report}.")
    if as_json:
        metadata = score.split.model_dump(include={"dataset", "setting", "parameters", "fingerprint"})
        metadata |= {"name": score.split.name, "frozen": frozen}
        record = {"split": metadata, **score.metrics, "named": name_accuracy, "matching": score.matched_clusters}
        print_json(record | {"collapse": collapse, "warnings": warnings})
    else:
        console.print(build_score_tables(score.metrics, name_accuracy))
        status = "frozen" if frozen else "not frozen"
        console.print(f"Scored on {score.split.name} ({status}, fingerprint {score.split.fingerprint[:12]}).")
        for caution in cautions:
            console.print(escape_control_characters(caution), style="yellow", markup=False)
