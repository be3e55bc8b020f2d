"""The data directory's records of outputs, whose digests are seeded with a name for each kind of output."""

from pathlib import Path

import pytest
import xxhash

BACKBONE_FLAGS = ["--backbone=tiny.safetensors", "--image-size=32"]
TILE_COMMAND = ["tile", "slide.png", "--out=tiles", "--size=16", "--downsample=2", "--min-tissue=0"]
SITE_COMMAND = ["leaderboard", "build", "--out=site", "--dir=board"]
COMMANDS = {
    "assignments.csv": ["assign", "discovery", "images", "--out=assignments.csv"],
    "features.parquet": ["embed", "images", "--out=features.parquet", *BACKBONE_FLAGS],
    "tiles/tiles.csv": TILE_COMMAND,
    "tiles/skipped.csv": TILE_COMMAND,
    "weights.safetensors": ["cache", "fetch", "tiny.safetensors", "--out=weights.safetensors"],
    "audit.html": ["audit", "toy", "--report=audit.html"],
    "score.html": ["evaluate", "run-scan", "--report=score.html"],
    "run.html": ["report", "run-plugin", "--out=run.html"],
    "sweep.html": ["report", ".", "--out=sweep.html"],
    "sweep.svg": ["report", ".", "--out=sweep.svg"],
    "site/index.html": SITE_COMMAND,
    "site/results.csv": SITE_COMMAND,
    "site/results.parquet": SITE_COMMAND,
}


@pytest.fixture
def install_output(home, release_split, expected):
    def write_with_record(name, content):
        """Write an output and its stored record, whose file name is the digest of the absolute path."""
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        record = home / "outputs" / xxhash.xxh3_128_hexdigest(bytes(path.resolve()))
        record.parent.mkdir(exist_ok=True)
        record.write_text(expected["output-records"][name])
        return path

    return write_with_record


@pytest.mark.parametrize("name", COMMANDS)
def test_a_recorded_output_is_replaced_unless_it_was_edited(name, install_output, cli):
    path = install_output(name, b"second output, edited\n")
    assert path.name in cli(*COMMANDS[name], code=2).stderr
    assert path.read_bytes() == b"second output, edited\n"
    # This content matches no signature, so only the record identifies it.
    install_output(name, b"second output\n")
    cli(*COMMANDS[name])
    assert not path.exists() or path.read_bytes() != b"second output\n"


def test_a_previous_digest_in_the_record_is_accepted(install_output, cli):
    path = install_output("tiles/tiles.csv", b"first output\n")
    cli(*TILE_COMMAND)
    assert path.read_text("utf-8").startswith("path,slide,x,y,width,height\n")


def test_the_record_takes_precedence_over_a_matching_signature(install_output, cli):
    install_output("tiles/tiles.csv", b"path,slide,x,y,width,height\nedited,slide,0,0,1,1\n")
    assert "tiles.csv exists" in cli(*TILE_COMMAND, code=2).stderr
