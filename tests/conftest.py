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
