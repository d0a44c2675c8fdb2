import pytest

import mycena as ms
from mycena import context


@pytest.fixture(autouse=True)
def _default_settings(monkeypatch, tmp_path):
    for name in ("MS_DEV_GRAPH_KERNEL_FLAGS", "MS_DEV_SAVE_GRAPHS", "MS_DEV_SAVE_GRAPHS_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    yield
    vars(context.settings).update(vars(context.Settings()))
    ms.set_context()
