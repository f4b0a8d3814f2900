"""Each back end against torch and torchvision. The kernels run on a GPU if there is one, else in the interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
import torchvision
from tiny import DEVICE, ROOT
from torch.testing import assert_close

from model import random_boxes
from model.boxes import swap_axes
from model.ops import SgdStep, cpu, cpu_align, cpu_linear, portable, sparse

MODULES = {"portable": portable} | ({"cpu": cpu, "cpu_align": cpu_align} if DEVICE == "cpu" else {})
if find_spec("triton"):
    from model.ops import kernels

    MODULES["triton"] = kernels


def backends_with(operation):
    names = [name for name, module in MODULES.items() if hasattr(module, operation)]
    return pytest.mark.parametrize("backend", [MODULES[name] for name in names], ids=names)


def features(*shape, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.to(DEVICE, dtype, memory_format=torch.channels_last).requires_grad_()


def assert_same_gradients(found, expected, inputs, **tolerance):
    assert_close(found, expected, **tolerance)
    upstream = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(output, inputs, upstream) for output in (found, expected)), **tolerance)


@backends_with("nms")
@pytest.mark.parametrize(
    ("rows", "count", "thresh", "limit"), [(1, 1, 0.5, 1), (3, 70, 0.3, 70), (1, 1100, 0.4, 1100), (1, 600, 0.7, 40)]
)
def test_nms_equals_torchvision(backend, rows, count, thresh, limit):
    boxes = random_boxes(rows * count, rng=count).view(rows, count, 4).to(DEVICE)
    valid = (torch.rand(rows, count, generator=torch.Generator().manual_seed(0)) < 0.9).to(DEVICE)
    valid[1:2] = False
    for row, keep in enumerate(backend.nms(boxes, valid, thresh, limit)):
        candidates = valid[row].nonzero()[:, 0]
        expected = candidates[torchvision.ops.nms(boxes[row, candidates], -candidates.float(), thresh)][:limit]
        assert keep.tolist() == expected.tolist() + [-1] * (limit - len(expected))


@backends_with("nms")
def test_nms_follows_a_chain_and_keeps_an_iou_equal_to_the_threshold(backend):
    chain = torch.tensor([[[0.0, x, 10, x + 12] for x in range(0, 280, 4)]], device=DEVICE)  # neighbours: IoU 0.5
    valid = torch.ones(1, 70, dtype=torch.bool, device=DEVICE)
    assert backend.nms(chain, valid, 0.4, 35)[0].tolist() == list(range(0, 70, 2))
    assert backend.nms(chain, valid, 0.5, 70)[0].tolist() == list(range(70))


@backends_with("roi_pool")
@pytest.mark.parametrize(("dtype", "channels"), [(torch.float32, 70), (torch.float16, 8)])
def test_roi_pool_equals_torchvision(backend, dtype, channels):
    x = features(2, channels, 31, 40, dtype=dtype)
    awkward = torch.tensor([[0, 0, 500, 650], [8, 24, 8.5, 40], [-40, -24, 90, 70], [600, 700, 640, 800], [0, 0, 0, 0]])
    rois = torch.cat([random_boxes(20, 560, rng=1), awkward]).to(DEVICE)
    images = torch.arange(len(rois), device=DEVICE) % 2
    expected = torchvision.ops.roi_pool(x.float(), torch.cat([images[:, None], swap_axes(rois)], 1), 7, 1 / 16)
    images[3] = -1
    expected = torch.where(images[:, None, None, None] >= 0, expected, 0).to(dtype)
    found = backend.roi_pool(x, rois, images, 7, 1 / 16)
    assert torch.equal(found, expected)
    assert torch.equal(backend.roi_pool(x.detach(), rois, images, 7, 1 / 16), expected)
    assert_same_gradients(found, expected, x, atol=1e-4 if dtype == torch.float32 else 0.02, rtol=1e-3)


@backends_with("roi_align")
@pytest.mark.parametrize("samples", [1, 2])
def test_roi_align_equals_torchvision_on_each_images_own_cells(backend, samples):
    maps = [features(2, 10, 16, 20), features(2, 10, 8, 10)]
    cells = [torch.tensor(sizes, device=DEVICE) for sizes in ([[16, 12], [10, 20]], [[8, 6], [5, 10]])]
    rois = torch.cat([random_boxes(15, 14, rng=2), torch.tensor([[2, 2, 2.1, 2.1]])]).to(DEVICE)
    images, levels = torch.arange(16, device=DEVICE) % 3 - 1, torch.arange(16, device=DEVICE) % 2
    expected = []
    for roi, image, level in zip(rois, images.tolist(), levels.tolist(), strict=True):
        height, width = cells[level][image].tolist()
        own = maps[level][image, :, :height, :width][None]
        expected.append(torchvision.ops.roi_align(own, [swap_axes(roi[None])], 7, 1, samples) * (image >= 0))
    found = backend.roi_align(maps, cells, rois, images, levels, 7, samples)
    assert_same_gradients(found, torch.cat(expected), maps, atol=1e-4, rtol=1e-4)


@backends_with("max_pool")
def test_max_pool_equals_torch(backend):
    x = features(2, 48, 7, 91).detach()
    x[0, 0, 1, 1] = torch.nan
    assert_close(backend.max_pool(x), F.max_pool2d(x, 2), equal_nan=True)


@backends_with("relu_pool_gradient")
@pytest.mark.parametrize("size", [(2, 2), (6, 90), (7, 91)])
def test_relu_pool_gradient_equals_torchs_even_in_ties(backend, size):
    x = features(2, 48, *size).detach().round().requires_grad_()
    pooled = F.max_pool2d(x.relu(), 2)
    grad = torch.randn_like(pooled)
    assert torch.equal(backend.relu_pool_gradient(grad, x.detach().relu()), torch.autograd.grad(pooled, x, grad)[0])


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 90)])
def test_overlapping_max_pool_equals_torch(size):
    x = torch.randn(2, 48, *size).contiguous(memory_format=torch.channels_last)
    x[0, 0, -1, -1] = torch.nan
    assert_close(cpu.overlapping_max_pool(x), F.max_pool2d(x, 3, 2, 1), equal_nan=True)


def test_top_scores_break_ties_as_a_stable_sort_does():
    scores = torch.randint(9, (3, 500), generator=torch.Generator().manual_seed(0)).float()
    scores[1, 7], scores[2, 10:] = torch.nan, -torch.inf
    assert_close(cpu.top_scores(scores, 70), portable.top_scores(scores, 70), equal_nan=True)


@backends_with("zero_padding")
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_zero_padding(backend, layout):
    x = torch.ones(3, 48, 5, 60, device=DEVICE).contiguous(memory_format=layout)
    backend.zero_padding(x, torch.tensor([[5, 60], [3, 7], [0, 0]], device=DEVICE))
    assert x.sum((1, 2, 3)).tolist() == [48 * 5 * 60, 48 * 3 * 7, 0]
    assert x[1, :, :3, :7].all()


@backends_with("sgd_update")
@pytest.mark.parametrize("shape", [(5000,), (7, 300), (20, 24, 3, 3), (6, 5, 1, 1)])
def test_sgd_equals_torch(backend, shape):
    layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
    weight = torch.randn(shape, device=DEVICE)
    expected, velocity = torch.nn.Parameter(weight.clone()), torch.zeros_like(weight)
    working = weight.to(torch.float16, memory_format=layout)
    optimizer = torch.optim.SGD([expected], lr=0.1, momentum=0.9, weight_decay=0.01)
    for skipped in (1.0, 0.0, 0.0):
        grad = torch.randn_like(working)
        scalars = torch.tensor([0.1, 4.0, skipped], device=DEVICE)
        backend.sgd_update(weight, grad, velocity, working, SgdStep(*scalars, weight_decay=0.01, momentum=0.9))
        if not skipped:
            expected.grad = grad.float() / 4
            optimizer.step()
        assert_close(weight, expected.detach())
        assert_close(working, weight.half())


@pytest.mark.parametrize("seed", range(5))
def test_roi_pool_by_windows_is_exact_on_any_regions(seed):
    rng = torch.Generator().manual_seed(seed)
    x = torch.randn(2, 3, *torch.randint(1, 70, (2,), generator=rng).tolist(), generator=rng)
    rois = random_boxes(500, 1300, rng) - 100
    rois[:250] = (rois[:250] / 8).round() * 8  # halves, which C rounds away from zero
    images = torch.randint(-1, 2, (500,), generator=rng)
    assert torch.equal(*(backend.roi_pool(x, rois, images, 7, 1 / 16) for backend in (cpu, portable)))


def test_roi_align_sums_many_regions_gradients_without_losing_them():
    x, zeros, grads = torch.randn(1, 8, 20, 20), torch.zeros(512).long(), []
    rois = torch.tensor([3.0, 3, 14, 16]) + torch.rand(512, 4)
    for backend, dtype in ((portable, torch.float32), (cpu_align, torch.bfloat16)):
        own = x.to(dtype).requires_grad_()
        pooled = backend.roi_align([own], [torch.tensor([[20, 20]])], rois, zeros, zeros, 7, 2)
        grads.append(torch.autograd.grad(pooled, own, torch.ones_like(pooled))[0].float())
    assert_close(*grads, atol=1e-3, rtol=0.01)


def test_a_gradients_memory_is_reused_only_once_it_is_let_go():
    layer = torch.nn.Linear(7, 5)

    def gradient(value):
        return torch.autograd.grad(
            cpu_linear.linear(torch.full((1, 7), value), layer.weight, None).sum(), layer.weight
        )[0]

    row, second = gradient(1.0)[0], gradient(2.0)
    address = second.data_ptr()
    del second
    assert gradient(3.0).data_ptr() == address
    assert (row == 1).all()


@pytest.mark.slow
@pytest.mark.skipif("triton" not in MODULES, reason="needs Triton")
def test_every_launch_compiles_for_sm_75_to_sm_120():
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": str(ROOT)}
    halves = [("75", "86", "100"), ("80", "90", "120")]  # a process for each of two cores
    command, pipes = (
        [sys.executable, ROOT / "tests/compile_kernels.py"],
        dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
    )
    processes = [subprocess.Popen([*command, *half], env=environment, text=True, **pipes) for half in halves]
    names = ("zero_padding", "max_pool", "spread", "overlap", "scan", "pool", "unpool", "align", "sgd")
    for half, (printed, errors) in zip(halves, [process.communicate() for process in processes], strict=True):
        assert set(printed.split()) == {f"{name}_kernel:sm{arch}" for name in names for arch in half}, errors[-3000:]


@pytest.mark.parametrize(("side", "share"), [(1, 0.1), (3, 0.1), (5, 0.1), (3, 0), (3, 0.5)])
@torch.no_grad()
def test_sparse_gradients_are_torchs_or_step_aside(side, share):
    torch.manual_seed(0)
    x, weight, kept = torch.randn(2, 6, 13, 17), torch.randn(4, 6, side, side), torch.rand(2, 1, 13, 17) < share
    kept[..., ::12, ::16] = share > 0  # the corners
    geometry = portable.Geometry((1, 1), (side // 2, side // 2), (1, 1), 1)
    arguments = torch.randn(2, 4, 13, 17) * kept, x, weight, geometry, (True, True, True)
    expected = portable.conv_gradients(*arguments) if share < 0.5 else None
    assert_close(sparse.sparse_gradients(*arguments), expected, atol=1e-4, rtol=1e-4)
