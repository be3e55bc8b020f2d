import pytest

from tests.datasets.benchmarks import fakes


@pytest.fixture
def mll23(monkeypatch):
    """The archives of a fake MLL23 with three images per class, to which the dataset's pins are patched."""
    fakes.shrink_dataset("mll23", monkeypatch.setattr)
    files = fakes.make_mll23()
    fakes.pin_files("mll23", files, monkeypatch.setattr)
    return files


@pytest.fixture
def histoset(monkeypatch):
    fakes.shrink_dataset("histoset", monkeypatch.setattr)
    return fakes.make_histoset()
