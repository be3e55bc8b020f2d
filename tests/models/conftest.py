import pytest
from huggingface_hub import constants

from gbd_bench.models.loading import loader


@pytest.fixture
def hub(tmp_path, monkeypatch, httpserver):
    """Use an empty cache and a mock Hub on loopback. `hub("owner/model")` creates and returns a snapshot directory."""
    address = httpserver.url_for("").rstrip("/")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def create_snapshot(repository):
        root, commit = tmp_path / "hub" / f"models--{repository.replace('/', '--')}", "0" * 40
        (root / "snapshots" / commit).mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs/main").write_text(commit)
        return root / "snapshots" / commit

    loader._build_backbone.cache_clear()
    yield create_snapshot
    loader._build_backbone.cache_clear()
