import pytest

from mycena.common.seed import data_seed
from mycena.dataset import config


@pytest.fixture(autouse=True)
def _default_settings(monkeypatch):
    monkeypatch.setattr(data_seed, "value", None)
    monkeypatch.setattr(config, "_settings", dict(config._settings))
