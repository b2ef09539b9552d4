import pytest


@pytest.fixture(autouse=True)
def _steps_on(monkeypatch):
    monkeypatch.delenv("DATAFLOW_PYTHON_STEPS")
