"""The options of the commands that read label tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


def _make_option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Label tables")


@dataclass(kw_only=True)
class LabelFlags:
    """The flags that `prepare` and `discover` share, named like their keywords."""

    labels: Annotated[
        list[Path] | None, _make_option("A table of path, label and optionally patient, or an export. Repeatable.")
    ] = None
    path_column: Annotated[str | None, _make_option("The column that names the images.")] = None
    label_column: Annotated[str | None, _make_option("The column of labels, or `none`.")] = None
    patient_column: Annotated[str | None, _make_option("The column of patients, or `none`.")] = None
    skip_missing: Annotated[bool, _make_option("Skip rows that name no image.", "--skip-missing")] = False
