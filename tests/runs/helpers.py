import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "examples"


def read_predictions_text(run_directory):
    return Path(run_directory, "predictions.csv").read_text()


def read_clusters(run_directory):
    return {line.split(",")[1] for line in read_predictions_text(run_directory).splitlines()[1:]}


def run_edited_package(file, old_text, new_text, *arguments):
    """Execute `gbd-bench run` from a copy of the package in whose `file` `old_text` is replaced by `new_text`."""
    for name in ("gbd_bench", "splits"):
        shutil.copytree(REPOSITORY / name, name, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    path = Path("gbd_bench", file)
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))
    command = [sys.executable, "-Bm", "gbd_bench", "run", *arguments, "--out=o"]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
