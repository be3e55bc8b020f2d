"""Which source edits change a run's identity, and restoring a run from its copy of the sources."""

import hashlib
import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from gbd_bench import GbdError, assign, run, sweep
from gbd_bench.core.source_digest import digest_source
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.models.loading.names import get_backbone_name
from gbd_bench.runs.plugins.registry import make_class_reference
from gbd_bench.training.checkpoint import read_checkpoint
from tests.runs.helpers import EXAMPLES, read_clusters, run_edited_package

COPY_PATH = Path("o/plugin-sources.json")
METHOD_TEMPLATE = """
from gbd_bench import Method
{module_import}

class M(Method):
    def predict(self, ctx):
        {local_import}
        return 0 * ctx.labels + {cluster}

    def assign(self, ctx):
        return self.predict(ctx)
"""


def write_source(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_method(cluster, module_import="", local_import="", path="m.py"):
    text = METHOD_TEMPLATE.format(cluster=cluster, module_import=module_import, local_import=local_import)
    write_source(path, text)


def add_comments(path):
    """Add a comment, docstrings and line breaks, which move every line of the file."""
    text = Path(path).read_text().replace("ctx):\n", '\n            ctx,\n    ):\n        """Added."""\n')
    Path(path).write_text(f'# Added.\n"""Added."""\n\n{text}')


def assign_clusters(trust=True):
    return set(assign("o", load_manifest("toy").root, trust=trust)["cluster"])


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("lab")]:
        del sys.modules[name]


@pytest.fixture
def run_method(toy, tiny_backbone):
    def run_with_backbone(method="m.py:M", out="o", **options):
        return run(toy, method, out=out, backbone=tiny_backbone, **options)

    return run_with_backbone


def test_the_digest_ignores_comments_docstrings_and_formatting_only():
    original = digest_source("def f(x):\n    return g(x, 'a')\nclass C: pass\n")
    assert digest_source(b'"M"\r\ndef f(x):  # c\r\n  "D"\r\n  return g(x,\r\n "a",)\r\nclass C: "D"') == original
    assert digest_source("def f(x):\n    return g(x, 'b')\nclass C: pass\n") != original
    assert digest_source("def (") != digest_source("def ((")


def test_a_comment_in_the_package_keeps_the_finished_run(toy, tiny_backbone, run_method):
    run_method("kmeans")
    edit = ("features/probes.py", "import torch\n", '# Added.\nimport  torch\n"""Added."""\n')
    process = run_edited_package(*edit, toy, "--method=kmeans", "--backbone", tiny_backbone)
    assert "# Added." in Path("gbd_bench/features/probes.py").read_text()
    assert "already finished" in process.stderr


def test_a_comment_in_the_probe_keeps_the_feature_cache_key():
    from gbd_bench.features import probes

    shutil.copy(probes.__file__, "edited.py")
    add_comments("edited.py")
    assert runpy.run_path("edited.py")["COMBINED_PROBE_KEY"] == probes.COMBINED_PROBE_KEY


def test_a_comment_in_a_plugin_keeps_finished_seeds_in_one_entry(toy, tiny_backbone, cli):
    write_method("lab.CLUSTER", "import lab")
    write_source("lab.py", "CLUSTER = 1\n")
    options = {"methods": "m.py:M", "out": "s", "backbone": tiny_backbone}
    previous = sweep(toy, seeds=[0], **options)
    add_comments("m.py")
    add_comments("lab.py")
    current = sweep(toy, seeds=[0, 1], **options)
    assert not current.failures and previous.results.items() <= current.results.items()
    assert [entry["seeds"] for entry in cli("leaderboard", "show", "s", "--json").json] == [2]


def test_a_checkpoint_resumes_after_a_comment_is_added(run_method):
    def interrupt(run_directory, entry):
        raise KeyboardInterrupt

    shutil.copy(EXAMPLES / "my_method.py", "m.py")
    with pytest.raises(KeyboardInterrupt):
        run_method("m.py:SelfTraining", epochs=2, callbacks=[interrupt])
    add_comments("m.py")
    epochs = []
    run_method("m.py:SelfTraining", epochs=2, callbacks=[lambda _, entry: epochs.append(entry["epoch"])])
    assert epochs == [2] and len(read_checkpoint(Path("o")).log) == 2


@pytest.mark.parametrize("get_name", [make_class_reference, lambda cls: get_backbone_name(cls.__base__.__base__())])
def test_a_class_in_memory_is_named_by_its_syntax_tree(get_name):
    def load_name():
        return get_name(runpy.run_path("script.py", run_name="__main__")["M"])

    source = (
        "from torch import nn\nclass A(nn.Module):\n    size: int\n    def forward(self, ctx):\n"
        "        return [self, ctx, 1]\nclass B(A): pass\nclass M(B): pass\n"
    )
    write_source("script.py", source)
    original = load_name()
    write_source("script.py", source.replace("[self, ", "[self,\n"))
    add_comments("script.py")
    assert load_name() == original
    write_source("script.py", source.replace("1]", "22]"))
    assert load_name() != original


@pytest.mark.parametrize("location", ["module_import", "local_import"])
def test_a_class_in_memory_depends_on_its_helpers(location, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write_method("lab.get_cluster()", **{location: "import lab"})
    references = []
    for cluster in (1, 22, 1):
        sys.modules.pop("lab", None)
        write_source("lab.py", f"def get_cluster(): return {cluster}\n")
        references.append(make_class_reference(runpy.run_path("m.py", run_name="__main__")["M"]))
    assert references[0] == references[2] != references[1]


IMPORT_LAYOUTS = {
    "sys.path": ("library/lab.py", {"module_import": "from lab import CLUSTER"}, {}),
    "in a function": ("library/lab.py", {"local_import": "from lab import CLUSTER"}, {}),
    "namespace beside the plug-in": ("lab/a.py", {"module_import": "from lab.a import CLUSTER"}, {}),
    "nested namespace": ("library/lab/b/a.py", {"module_import": "import lab.b.a; CLUSTER = lab.b.a.CLUSTER"}, {}),
    "relative": (
        "library/lab/a.py",
        {"module_import": "import lab.b.c as c; CLUSTER = c.a.CLUSTER"},
        {"library/lab/__init__.py": "", "library/lab/b/c.py": "from .. import a"},
    ),
    "star": (
        "library/lab/a.py",
        {"module_import": "from lab import *; CLUSTER = a.CLUSTER"},
        {"library/lab/__init__.py": "__all__ = ['a']"},
    ),
    "extends sys.path": (
        "other/lab.py",
        {"module_import": "import os, sys; sys.path.insert(0, os.path.abspath('other')); from lab import *"},
        {},
    ),
}


@pytest.mark.parametrize("layout", IMPORT_LAYOUTS)
def test_an_edited_helper_is_another_run_and_the_old_run_restores(layout, run_method, monkeypatch):
    helper_path, imports, other_files = IMPORT_LAYOUTS[layout]
    for path, text in (other_files | {helper_path: "CLUSTER = 1\n"}).items():
        write_source(path, text)
    write_method("CLUSTER", **imports)
    monkeypatch.syspath_prepend(Path("library").absolute())
    run_method()
    assert read_clusters("o") == {"1"}
    write_source(helper_path, "CLUSTER = 2\n")
    with pytest.raises(GbdError, match="differs in code"):
        run_method()
    assert assign_clusters() == {1}
    run_method(overwrite=True)
    assert read_clusters("o") == {"2"}


def test_plugins_in_one_sweep_import_different_helpers_of_the_same_name(toy, tiny_backbone):
    for cluster in "12":
        write_method("lab.CLUSTER", local_import="import lab", path=f"v{cluster}/m{cluster}.py")
        write_source(f"v{cluster}/lab.py", f"CLUSTER = {cluster}\n")
    sweep(toy, methods=["v1/m1.py:M", "v2/m2.py:M"], out="s", backbone=tiny_backbone)
    assert [read_clusters(f"s/toy/longtail/m{cluster}.M/seed0") for cluster in "12"] == [{"1"}, {"2"}]


@pytest.mark.parametrize("directory", ["site-packages", "target"])
def test_libraries_are_not_part_of_a_plugins_sources(directory, run_method, monkeypatch):
    write_source(f"{directory}/lab.py", "CLUSTER = 1\n")
    write_source("target/lab-1.dist-info/RECORD", "lab.py,,\n")
    monkeypatch.syspath_prepend(Path(directory).absolute())
    write_method("lab.CLUSTER", "import json, lab, numpy, scipy")
    run_method()
    assert list(json.loads(COPY_PATH.read_text())["plugins"]["method"]["files"]) == ["__plugin__.py"]


def test_an_installed_plugin_is_identified_by_its_whole_package(run_method, monkeypatch):
    write_method(1, path="site-packages/lab/m.py")
    write_source("site-packages/lab/other.py", "SIZE = 1\n")
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    run_method("lab.m:M")
    assert assign_clusters() == {1} and not COPY_PATH.exists()
    write_source("site-packages/lab/other.py", "SIZE = 2\n")
    del sys.modules["lab.m"]
    with pytest.raises(GbdError, match="differs in code"):
        run_method("lab.m:M")


@pytest.mark.parametrize("method", ["m.py:M", "m:M"])
def test_an_edited_or_deleted_plugin_is_restored_only_with_trust(method, run_method, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write_method(1)
    run_method(method)
    assert str(Path.cwd()) not in COPY_PATH.read_text() + Path("o/result.json").read_text()
    write_method(2)
    with pytest.raises(GbdError, match="add --trust"):
        assign_clusters(trust=False)
    assert assign_clusters() == {1}
    Path("m.py").unlink()
    assert assign_clusters() == {1}
    assert "add --trust" in cli("report", "o").stderr
    assert "Left out the map of the embedding" not in cli("report", "o", "--trust").stderr
    assert "add --trust" not in Path("o/report.html").read_text()


def test_the_copy_of_an_entry_point_needs_trust(run_method, monkeypatch):
    write_method(1, path="lab.py")
    write_source("lab-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: lab\nVersion: 1\n")
    write_source("lab-1.dist-info/entry_points.txt", "[gbd_bench.methods]\nlab = lab:M\n")
    monkeypatch.syspath_prepend(Path.cwd())
    run_method("lab")
    assert assign_clusters(trust=False) == {1}
    write_method(2, path="lab.py")
    with pytest.raises(GbdError, match="add --trust"):
        assign_clusters(trust=False)
    assert assign_clusters() == {1}


def test_a_restored_plugin_finds_its_data_file_and_does_not_shadow_its_helper(run_method):
    write_source("cluster.txt", "3")
    write_source(
        "lab.py", "from pathlib import Path\nCLUSTER = int(Path(__file__).with_name('cluster.txt').read_text())"
    )
    write_method("lab.CLUSTER", "import lab")
    run_method()
    write_source("lab.py", "CLUSTER = 4\n")
    assert assign_clusters() == {3}
    assert __import__("lab").CLUSTER == 4


def test_a_modified_copy_is_not_executed(run_method):
    write_method(1)
    run_method()
    COPY_PATH.write_text(COPY_PATH.read_text().replace("class M", "open('executed', 'w').close()\\nclass M"))
    with pytest.raises(GbdError, match="does not match the digest"):
        assign_clusters()
    assert not Path("executed").exists()


def test_overwriting_removes_the_copy_but_not_a_users_file_of_that_name(toy, run_method):
    write_method(1)
    run_method()
    run(toy, "constant", out="o", overwrite=True)
    assert not COPY_PATH.exists()
    COPY_PATH.write_text("{}")
    with pytest.raises(GbdError, match=r"plugin-sources\.json exists"):
        run_method(overwrite=True)
    assert COPY_PATH.read_text() == "{}"


@pytest.mark.parametrize(
    ("method", "digested_paths"),
    [("m.py:M", ["lab/__init__.py", "m.py"]), ("lab.m:M", ["lab/__init__.py", "lab/m.py", "lab/unused.py"])],
)
def test_a_run_with_a_byte_digest_restores_until_its_plugin_changes(method, digested_paths, run_method, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write_source("lab/__init__.py", "CLUSTER = 1\n")
    write_source("lab/unused.py", "")
    for path in ("m.py", "lab/m.py"):
        write_method("lab.CLUSTER", "import lab", path=path)
    run_method(method)
    COPY_PATH.unlink()
    result = json.loads(Path("o/result.json").read_text())
    contents = b"\0".join(Path(path).read_bytes() for path in digested_paths)
    result["sources"]["method"] = hashlib.sha256(contents).hexdigest()
    Path("o/result.json").write_text(json.dumps(result))
    assert assign_clusters() == {1}
    write_source("lab/__init__.py", "CLUSTER = 2\n")
    with pytest.raises(GbdError, match="has changed since the run"):
        assign_clusters()
