import socket

import pytest
import tiny


@pytest.fixture(autouse=True)
def port(monkeypatch):
    """A port that the test holds and does not serve, so that no run's plots reach anyone's server."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        number = holder.getsockname()[1]
        others = [option for option in tiny.OPTIONS if not option.startswith("--port")]
        monkeypatch.setattr(tiny, "OPTIONS", [*others, f"--port={number}"])
        yield number
