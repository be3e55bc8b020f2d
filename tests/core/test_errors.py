import ast
import inspect
import re
from annotationlib import Format
from pathlib import Path

import numpy as np
import pytest
import tifffile

import gbd_bench
from gbd_bench import GbdError, run
from gbd_bench.leaderboard.publish import publish_site
from gbd_bench.leaderboard.submission import Description
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.sweeps.executors import Executor
from gbd_bench.runs.sweeps.plan import Axes
from gbd_bench.splits.make import SplitOptions


def test_a_python_caller_gets_the_keyword_and_the_command_line_only_the_flag(toy, cli):
    run(toy, "constant", out="run")
    with pytest.raises(GbdError, match=r"--overwrite\. \(In Python, --out is out=; --overwrite is overwrite=\.\)$"):
        run(toy, "constant", out="run", seed=1)
    assert cli("run", toy, "--method=constant", "--seed=1", "--out=run", code=2).stderr.endswith("--overwrite.\n")


def test_an_error_in_a_worker_is_stored_without_keywords(cli):
    Path("images").mkdir()
    for channel_count in (2, 4):
        samples = np.arange(channel_count * 64, dtype=np.uint16).reshape(-1, 8, 8)
        tifffile.imwrite(f"images/{channel_count}.tif", samples, imagej=True, metadata={"axes": "CYX"})
    stderr = cli("prepare", "cells", "--from=images", "--channels=1,4", code=2).stderr
    assert "check --channels" in stderr and "In Python" not in stderr


def test_a_quoted_error_gives_its_keywords_once_and_a_quoted_command_gives_none():
    cause = GbdError("Lower --set lr, and run `gbd-bench split --force`.")
    assert str(GbdError(f"{cause} Or add --no-sites.")) == (
        "Lower --set lr, and run `gbd-bench split --force`. Or add --no-sites. "
        "(In Python, --set is settings=; --no-sites is sites=False.)"
    )


def test_every_keyword_that_an_error_can_name_exists_in_the_api():
    functions = [*filter(inspect.isfunction, (getattr(gbd_bench, name) for name in gbd_bench.__all__)), publish_site]
    valid_keywords = {"suite", "preset"}  # `sweep` takes these among its **options.
    for function in [*functions, Executor, RunOptions, Axes, SplitOptions, Description]:
        valid_keywords |= inspect.signature(function, annotation_format=Format.STRING).parameters.keys()
    named_keywords = set()
    for path in Path(gbd_bench.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Raise) and path.parent.name != "cli":
                named_keywords.update(re.findall(r"--[\w-]+ is (\w+)=", str(GbdError(ast.unparse(node)))))
    assert len(named_keywords) > 20 and not named_keywords - valid_keywords
