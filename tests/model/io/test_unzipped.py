import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from model.io.files import CheckpointError, read_tensors


def saved(content, folder):
    torch.save(content, folder / "old.pth", _use_new_zipfile_serialization=False)
    return folder / "old.pth"


def test_tensors_keep_their_types_views_and_places(tmp_path):
    grid = torch.arange(24.0).view(4, 6)
    tensors = {
        "model": torch.nn.BatchNorm2d(2).state_dict(),
        "views": [grid, grid.T[1:, ::2], (grid[2, 3], torch.nn.Parameter(grid.half()))],
        "others": [torch.empty(0, 4), grid > 5, grid.bfloat16()],
    }
    notes = {"best": np.float64(0.7), "args": argparse.Namespace(data=Path("/data")), "config": {"name": "é"}}
    found = read_tensors(saved(tensors | notes, tmp_path))
    assert_close({name: found[name] for name in tensors}, tensors, atol=0, rtol=0)
    assert found["config"] == {"name": "é"}


def test_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(CheckpointError, match=r"old.pth: .*would run code \(\w+.mkdir\)"):
        read_tensors(saved({"model": Payload()}, tmp_path))
    assert not (tmp_path / "ran").exists()


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    path = saved({"weight": torch.ones(20)}, tmp_path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(CheckpointError, match=r"old.pth: the file is cut off"):
            read_tensors(path)
