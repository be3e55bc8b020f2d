"""`gbd-bench demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, console, print_json
from gbd_bench.cli.run_options import SmallBackbone
from gbd_bench.core.logging import logger
from gbd_bench.core.paths import get_data_directory


def command(
    output_directory: Annotated[Path | None, typer.Option("--out", help="Default: `demo` under --home.")] = None,
    image_count: Annotated[int, typer.Option("--size", min=40, max=100_000, help="Approximate image count.")] = 160,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the images and the runs.")] = 0,
    backbone: SmallBackbone = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Run the whole pipeline on a small synthetic dataset, in a few minutes."""
    from gbd_bench.cli.demo_pipeline import NOTICE, run_demo
    from gbd_bench.runs.spec import SMALL_BACKBONE
    from gbd_bench.scoring.metrics import HEADLINE, format_percentage
    from gbd_bench.scoring.terminal import build_text_table

    directory = output_directory or get_data_directory() / "demo"
    split_path, results = run_demo(directory, image_count, seed, backbone or SMALL_BACKBONE)
    if as_json:
        records = [result.model_dump(mode="json") for result in results]
        print_json({"synthetic": True, "folder": directory, "split": split_path, "results": records})
        return
    rows = [
        [result.method, *(format_percentage(result.metrics[key]) for key in HEADLINE), f"{result.seconds:.1f}"]
        for result in results
    ]
    console.print("", build_text_table(["Method", *HEADLINE.values(), "Seconds"], rows))
    console.print(f"\nAccuracy in percent on known (Old) and novel (New) classes.\n{NOTICE}")
    arguments = [str(directory / "images"), "--labels", str(directory / "labels.csv")]
    arguments += ["--backbone", backbone] if backbone else []
    logger.info(f"\nThe images, the split and the runs are in {directory}. To review them in a browser:")
    logger.info(f"  gbd-bench discover {shlex.join(arguments)} --out cohorts")
