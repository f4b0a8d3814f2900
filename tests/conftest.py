import os
import socket
import sys

import pytest


def has_usable_gpu():
    """A driver, or even a GPU that torch lists, does not mean that torch has code for it."""
    try:
        import torch

        return torch.ones(1, device="cuda").add(1).item() == 2
    except Exception:
        return False


# Triton reads this as it is imported. With no GPU, the kernels run on CPU tensors in its interpreter.
if not has_usable_gpu():
    os.environ["TRITON_INTERPRET"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO does without it, and then reports to nobody


@pytest.fixture(autouse=True)
def port(monkeypatch):
    """A port that the test holds and does not serve, so that no run's plots reach anyone's server."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        number = holder.getsockname()[1]
        if tiny := sys.modules.get("tiny"):
            monkeypatch.setattr(tiny, "OPTIONS", [*tiny.OPTIONS, f"--port={number}"])
        yield number


@pytest.fixture
def notices(caplog):
    """The lines that frcnn has logged so far."""
    return lambda: [record.getMessage() for record in caplog.records if record.name == "frcnn"]


@pytest.fixture
def narrow(monkeypatch):
    """VGG16 with few channels, so that a test can train it."""
    import tiny

    tiny.narrow_vgg16(monkeypatch.setattr)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from data import make_shapes

    folder = tmp_path_factory.mktemp("shapes")
    make_shapes(folder, n_train=8, n_test=5)
    return folder


@pytest.fixture
def cli(narrow, tmp_path, monkeypatch, capfd):
    """Runs a command in an empty folder, checks its exit status, and returns what it printed."""
    import train

    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        code = train.main([str(word) for word in words])
        printed = capfd.readouterr()
        assert code == status, printed.err
        return printed

    return run


@pytest.fixture
def train(cli, shapes):
    """Trains the narrow network for one epoch."""
    import tiny

    def run(*words, data=shapes, status=0):
        return cli("train", *tiny.OPTIONS, f"--data={data}", "--epoch=1", *words, status=status)

    return run
