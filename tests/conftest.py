import os
import shutil

import pytest

# Triton reads this as it is imported. With no GPU, the kernels run on CPU tensors in its interpreter.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")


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
