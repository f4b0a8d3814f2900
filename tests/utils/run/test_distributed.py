from unittest import mock

import pytest
import torch
import torch.distributed as dist

from utils import UsageError, process_group


@pytest.fixture(autouse=True)
def second_of_two_processes(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    for module, name in (torch.cuda, "set_device"), (dist, "init_process_group"), (dist, "destroy_process_group"):
        monkeypatch.setattr(module, name, mock.Mock())


def test_more_processes_than_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UsageError, match=r"2 processes.*1 GPU;"), process_group(torch.device("cuda")):
        pass


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_gloo_stands_in_for_nccl(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    with process_group(torch.device("cuda")) as device:
        assert device.index == 1
    dist.init_process_group.assert_called_once_with(backend)
