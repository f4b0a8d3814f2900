import pytest
import tape


@pytest.fixture
def tapes(narrow, monkeypatch):
    """Models on the CPU record graphs, which collect in this list."""
    return tape.use_tapes(monkeypatch)
