"""Which library modules are part of a run's identity."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gbd_bench.methods.constant import Constant
from gbd_bench.runs.plugins.digests import collect_library_sources
from gbd_bench.training.component import Component, SourceFile

IDENTITY_PACKAGES = {"methods", "clustering", "models", "features", "training"}
# A new process has imported only the modules of this run.
LIST_MODULES = """
import json, sys
from gbd_bench import run
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.plugins.digests import collect_library_sources
from gbd_bench.runs.resolve import resolve_components

options = json.loads(sys.argv[2])
run(sys.argv[1], out="o", **options)
imported = [name for name in sys.modules if name.startswith("gbd_bench.")]
components = resolve_components(parse_run_options(**options))
print(json.dumps([imported, list(collect_library_sources(components.values()))]))
"""


@pytest.mark.parametrize(
    "options", [{"method": "scout"}, {"method": "lagcd", "scan": True, "epochs": 1}], ids=["frozen", "trained"]
)
def test_the_identity_covers_every_library_module_that_a_run_imports(options, toy, tiny_backbone):
    arguments = [toy, json.dumps(options | {"backbone": str(tiny_backbone)})]
    imported, covered = json.loads(subprocess.check_output([sys.executable, "-c", LIST_MODULES, *arguments]))
    uncovered = {name for name in imported if name.split(".")[1] in IDENTITY_PACKAGES} - set(covered)
    # The registry only lists names. Adding a method must not change the identity of the others' runs.
    assert uncovered == {"gbd_bench.methods.registry"}


@pytest.mark.parametrize(
    "statement",
    [
        "import gbd_bench.clustering.ward",
        "import os, gbd_bench.clustering.ward as ward",
        "from gbd_bench.clustering.ward import *",
        "from gbd_bench.clustering import ward",
        "def f():\n    from gbd_bench.clustering import (\n        kmeans as k,\n        ward as w,\n    )",
    ],
)
def test_every_form_of_import_is_followed(statement):
    def collect_names(source):
        return collect_library_sources([Component(Constant, "m", "digest", {"m.py": SourceFile(Path(), source)})])

    assert "gbd_bench.clustering.ward" in collect_names(statement).keys() - collect_names("").keys()
