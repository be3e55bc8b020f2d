"""Write the fixtures in `1b2d6e2/` and their expected values. This script runs only against that commit.

Run it from a checkout of 1b2d6e2: `PYTHONPATH=. python write_fixtures.py NEW_DIRECTORY`.
It documents the origin of the fixtures. Never regenerate them with later code.
"""

import json
import lzma
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from gbd_bench.models.backbone import load_backbone
from PIL import Image
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

import gbd_bench as gbd
from gbd_bench.core.outputs import write_output
from gbd_bench.models import heads
from tests.discovery.helpers import export_without_browser, page_data
from tests.toy import toy_split

CHECKOUT = Path(gbd.__file__).parents[1]
BACKBONE = {"backbone": "tiny.safetensors", "image_size": 32}
SPLIT = "splits/toy/longtail.json"
PLUGIN = '''"""A plug-in whose source digest covers two files."""

from my_method import SelfTraining


class Derived(SelfTraining):
    pass
'''


def to_columns(table):
    return table.to_dict("list")


def write_inputs():
    toy_split(Path())
    torch.manual_seed(0)
    model = VisionTransformer(img_size=32, patch_size=8, embed_dim=16, depth=2, num_heads=2, num_classes=0)
    save_file(model.state_dict(), "tiny.safetensors", metadata={"num_heads": "2"})
    return {size: load_backbone("tiny.safetensors", image_size=size).digest for size in (32, 224)}


def write_runs():
    create_projector = heads.projector

    def create_constant_projector(*widths):
        """Zero weights get zero gradients, so the 19 MB projector compresses. Prediction does not read it."""
        projector = create_projector(*widths)
        for layer in projector[::2]:
            torch.nn.init.zeros_(layer.weight)
        torch.nn.init.ones_(projector[-1].bias)
        return projector

    shutil.copy(CHECKOUT / "examples/my_method.py", ".")
    Path("plugin.py").write_text(PLUGIN)
    options = {"epochs": 20, "settings": {"batch_size": 8}, **BACKBONE}
    with patch.object(heads, "projector", create_constant_projector):
        gbd.run(SPLIT, "simgcd", out="run-scan", scan=True, save_embeddings=True, **options)
    gbd.run(SPLIT, "plugin.py:Derived", out="run-plugin", **options)
    gbd.submit("run-scan", "scan", "board", paper="https://example.org/paper", notes="Synthetic images.")
    Path("splits/toy-suite.toml").write_text(
        'format = 1\ntitle = "Toy images"\n\n[options]\nseeds = [3, 4]\n\n'
        f'[splits]\n"toy/longtail" = "{gbd.load_split(SPLIT).fingerprint}"\n'
    )
    return {name: to_columns(gbd.assign(name, "images", trust=True)) for name in ("run-scan", "run-plugin")}


def write_scout_model():
    generator = np.random.default_rng(0)
    centres = 2 * generator.normal(size=(5, 24))
    shifts = np.vstack([np.zeros(24), 4 * generator.normal(size=(2, 24))])

    def draw_features(site, count):
        noise = generator.normal(size=(5 * count, 24))
        return (centres.repeat(count, 0) + noise + shifts[site]).astype(np.float32)

    def write_images(directory, count):
        Path(directory).mkdir()
        for index in range(count):
            Image.new("RGB", (8, 8), (index, 0, 0)).save(f"{directory}/{index:03}.png")
        return directory

    features = np.vstack([draw_features(0, 24), draw_features(1, 16)])
    rows = [
        {
            "path": f"{index:03}.png",
            "label": "abc"[index // 24] if index < 72 and index % 2 else "",
            "site": "first" if index < 120 else "second",
        }
        for index in range(len(features))
    ]
    directory = write_images("../fitted", len(features))
    gbd.discover(directory, pd.DataFrame(rows), out="../scout", features=features, clusters=5, trust=False)
    Path("scout").mkdir()
    for name in ("model.json", "scout.safetensors"):
        shutil.copy(f"../scout/{name}", "scout")
    # Increasing noise gives outliers that only the outlier detector flags, then outliers beyond all radii.
    noise = np.linspace(0.3, 3, 9)[:, None] * generator.normal(size=(9, 24))
    outliers = (centres[0] + 1.5 * noise).astype(np.float32)
    batches = {
        "fitted-sites": np.vstack([draw_features(0, 1), draw_features(1, 1), outliers]),
        "new-site": draw_features(2, 12),
    }
    expected = {}
    for name, batch in batches.items():
        np.save(f"scout/{name}.npy", batch)
        directory = write_images(f"../{name}", len(batch))
        expected[name] = to_columns(gbd.assign("scout", directory, features=batch))
    return expected


def write_discovery():
    paths = sorted(path.relative_to("images").as_posix() for path in Path("images").rglob("*.png"))
    labelled = [f"{name}/{index}.png" for name in ("amber", "blue") for index in range(5)]
    rows = [
        {
            "path": path,
            "label": path.partition("/")[0] if path in labelled else "",
            "patient": f"P{index % 7}",
            "stain": f"batch {index % 3}",
        }
        for index, path in enumerate(paths)
    ]
    pd.DataFrame(rows).to_csv("labels.csv", index=False)
    options = {
        "out": "../discovery",
        "clusters": 4,
        "trust": False,
        "settings": {"dimensions": 12},
        **BACKBONE,
    }

    # The first review overrides a row of labels.csv, so the second discovery run has a superseded label.
    first = gbd.discover("images", "labels.csv", **options)
    chosen = [page_data(first)["images"]["path"].index("amber/0.png")]
    export_without_browser(first, Path("../first.csv"), {"kind": "reject", "chosen": chosen})
    second = gbd.discover("images", ["labels.csv", "../first.csv"], hide_names=True, **options)
    record = json.loads(Path("../discovery/round.json").read_text())
    aliases = dict(zip(record["files"]["path"], record["files"]["alias"], strict=True))
    find_row = page_data(second)["images"]["path"].index
    steps = [
        {"kind": "rename", "cohort": 2, "name": "naïve"},
        {"kind": "confirm", "chosen": [find_row(aliases["blue/7.png"])]},
        {"kind": "reject", "chosen": [find_row(aliases["blue/1.png"])]},
    ]
    export_without_browser(second, Path("export.csv"), *steps)
    Path("discovery").mkdir()
    for name in ("round.json", "cohorts.csv", "search.safetensors", "model.json", "scout.safetensors"):
        shutil.copy(f"../discovery/{name}", "discovery")
    card = Path("discovery/model.json")  # Its absolute backbone path is made relative.
    card.write_text(card.read_text().replace(f"{Path.cwd()}/", ""))

    Image.open("images/dusk/0.png").transpose(Image.Transpose.ROTATE_180).save("query.png")
    expected = {
        "assign": to_columns(gbd.assign("discovery", "images")),
        "search-rare": to_columns(gbd.search("discovery")),
        "search-like": to_columns(gbd.search("discovery", "coral/1.png", "blue/8.png")),
        "search-file": to_columns(gbd.search("discovery", "query.png")),
    }
    for name, tables in {"export": ["export.csv"], "both": ["labels.csv", "export.csv"]}.items():
        output_directory = shutil.copytree("discovery", f"../next-{name}")
        os.environ["GBD_HOME"] = str(Path(f"../home-{name}").resolve())
        result = gbd.discover("images", tables, **options | {"out": output_directory})
        record = json.loads(Path(output_directory, "round.json").read_text())
        expected[f"import-{name}"] = {
            "cohorts": to_columns(result.cohorts[["path", "cohort", "known", "status", "patient", "stain"]]),
            "rejected": result.rejected,
            "superseded": record["superseded"],
            "last_number": record["last_number"],
        }
    return expected


def write_tiles():
    Image.open("images/amber/0.png").resize((96, 64), Image.Resampling.NEAREST).save("slide.png")
    table = gbd.tile("slide.png", "../tiles", size=16, downsample=2, min_tissue=0)
    Path("tiles/slide").mkdir(parents=True)
    for name in (".tiles.json", "x0_y0.png"):
        shutil.copy(f"../tiles/slide/{name}", "tiles/slide")
    return to_columns(table)


def write_output_records():
    """Record, for each output kind, content that matches no signature: only the digest identifies it."""
    from gbd_bench.datasets.skipped import SKIPPED
    from gbd_bench.datasets.tile_table import TILE_TABLE
    from gbd_bench.models.backbone import _WEIGHTS
    from gbd_bench.runs.folder import RUN_PAGE

    from gbd_bench.discovery.assign import _ASSIGNMENTS
    from gbd_bench.discovery.embed import _FEATURES
    from gbd_bench.reports.audit import _PAGE as AUDIT_PAGE
    from gbd_bench.reports.score_page import _PAGE as SCORE_PAGE
    from gbd_bench.reports.site import _KINDS
    from gbd_bench.reports.sweep_page import FORMS

    kinds = {
        "assignments.csv": _ASSIGNMENTS,
        "features.parquet": _FEATURES,
        "tiles/tiles.csv": TILE_TABLE,
        "tiles/skipped.csv": SKIPPED,
        "weights.safetensors": _WEIGHTS,
        "audit.html": AUDIT_PAGE,
        "score.html": SCORE_PAGE,
        "run.html": RUN_PAGE,
        "sweep.html": FORMS[".html"],
        "sweep.svg": FORMS[".svg"],
        "site/index.html": _KINDS[".html"],
        "site/results.csv": _KINDS[".csv"],
        "site/results.parquet": _KINDS[".parquet"],
    }
    records = {}
    for index, (name, kind) in enumerate(kinds.items()):
        home = Path(f"../home-{index}").resolve()
        os.environ["GBD_HOME"] = str(home)
        for content in ("first output\n", "second output\n"):
            write_output(Path("../outputs", name), content, kind)
        (record,) = (home / "outputs").iterdir()
        records[name] = record.read_text()
    return records


def write_fixtures(output_directory):
    print("Weights digests:", write_inputs())
    expected = write_runs() | write_scout_model() | write_discovery()
    expected |= {"tiles": write_tiles(), "output-records": write_output_records()}
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    Path("expected.json").write_text(f"{{\n{lines}\n}}\n")
    checkpoint = Path("run-scan/checkpoint.safetensors")
    Path(f"{checkpoint}.xz").write_bytes(lzma.compress(checkpoint.read_bytes()))
    checkpoint.unlink()
    for source in list(Path().glob("*.py")):  # Formatters must not change files whose digest is stored.
        source.rename(f"{source}.txt")
    shutil.copytree(".", output_directory, ignore=shutil.ignore_patterns("*.lock", "__pycache__"))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as temporary_directory:
        os.environ["GBD_HOME"] = f"{temporary_directory}/home"
        Path(temporary_directory, "workspace").mkdir()
        os.chdir(Path(temporary_directory, "workspace"))
        print("Package:", gbd.__file__)
        write_fixtures(output_directory)
