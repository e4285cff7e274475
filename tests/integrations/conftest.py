import os

import pytest

# Hugging Face's libraries read these on import. Without them, TRL and datasets report their use over the network.
# The hub itself stays on, so that tests can load a model by name.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0", WANDB_MODE="disabled"
)


@pytest.fixture
def datasets_cache(tmp_path, monkeypatch):
    """Keeps what `load_dataset` converts out of the home folder."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets-cache")
