"""Each fast path proves itself, and one that is wrong or raises is replaced alone."""

import os
import subprocess
import sys
from dataclasses import fields
from importlib.util import find_spec

import pytest
import tiny
import torch
from torch.testing import assert_close

from model import ops
from model.ops import choice, onednn, portable, proofs

CPU = torch.device("cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


@pytest.fixture(autouse=True)
def unproved():
    ops.fastest.cache_clear()
    yield
    ops.fastest.cache_clear()


def offer(monkeypatch, **functions):
    candidates = [choice.Candidate("new", name, function) for name, function in functions.items()]
    monkeypatch.setattr(choice, "candidates", lambda *_: candidates)


def test_every_operation_that_can_be_fast_has_a_case():
    assert {field.name for field in fields(ops.Backend)} == set(proofs.CASES)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_this_machines_paths_pass_and_leave_the_random_state_alone(dtype, notices):
    before = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        chosen = ops.fastest(CPU, dtype, tiny.HAS_INT8 and dtype != torch.float16)
    assert len(chosen.checks) >= 3 and not notices()
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.skipif(not onednn.supports(torch.float32), reason="needs oneDNN")
def test_onednns_operations_pass_in_fp32_where_a_cpu_has_no_bf16(monkeypatch):
    offer(monkeypatch, conv=onednn.conv, pack_linear=onednn.pack_linear)
    assert ops.fastest(CPU, torch.float32).libraries == {"conv": "new", "pack_linear": "new"}


@needs_triton
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_kernels_pass(monkeypatch, dtype):
    monkeypatch.setattr(torch.version, "cuda", torch.version.cuda or "any")
    monkeypatch.setattr(choice, "candidates", lambda *_: choice.triton_kernels())
    assert [check.problem for check in ops.fastest(torch.device(tiny.DEVICE), dtype).checks] == [None] * 7


def one_cell_off(x, rois, *others):
    return portable.roi_pool(x, rois + 16, *others)


def half_the_gradient(x, *others):
    return portable.roi_pool(x / 2 + x.detach() / 2, *others)


def backward_does_not_compile(x, *others):
    def fail(grad):
        raise RuntimeError("ptxas: .relaxed requires sm_70\nand a page of PTX")

    pooled = portable.roi_pool(x, *others)
    if pooled.requires_grad:
        pooled.register_hook(fail)
    return pooled


FAULTS = [
    *(("roi_pool", fault) for fault in (one_cell_off, half_the_gradient, backward_does_not_compile)),
    ("nms", lambda boxes, valid, thresh, limit: portable.nms(boxes, valid, thresh + 0.02, limit)),
    ("roi_align", lambda maps, cells, rois, *others: portable.roi_align(maps, cells, rois - 0.5, *others)),
    ("max_pool", lambda x: x[..., 1::2, 1::2]),
    ("zero_padding", lambda x, sizes: portable.zero_padding(x, sizes + 1)),
    ("conv", lambda x, weight, bias, residual, *others: portable.conv(x, weight, bias, None, *others)),
    ("conv_gradients", lambda grad, x, weight, *others: portable.conv_gradients(grad, x, weight.flip(2), *others)),
    ("conv", lambda *arguments: portable.conv(*arguments) * torch.nan),
    ("linear", lambda x, weight, bias: portable.linear(x, weight, bias * 0)),
    ("sgd_update", lambda *given: portable.sgd_update(*given[:4], given[4]._replace(found_inf=torch.zeros(())))),
]


@pytest.mark.parametrize(("operation", "fault"), FAULTS)
def test_a_fault_is_replaced_alone_with_one_line_and_results_are_right(narrow, monkeypatch, notices, operation, fault):
    sound = {name: getattr(portable, name) for name, _ in FAULTS}
    offer(monkeypatch, **sound | {operation: fault})
    results = []
    for plain in (False, True):
        trainer = tiny.trainer_without_sampling(net := tiny.network())
        net.runtime.plain = plain
        torch.manual_seed(0)
        results.append((tiny.detections(net), trainer.train_step(*tiny.example(), 1.0, [[90, 100]]), net.state_dict()))
    assert_close(*results, atol=1e-4, rtol=1e-4)
    assert set(ops.fastest(CPU, torch.float32, False).libraries) == sound.keys() - {operation}
    (line,) = notices()
    assert f"new {operation} is not used" in line and "\n" not in line


def test_running_out_of_memory_in_a_proof_does_not_condemn_the_operation(monkeypatch):
    failures = [torch.OutOfMemoryError("CUDA out of memory")]

    def max_pool(x):
        if failures:
            raise failures.pop()
        return portable.max_pool(x)

    offer(monkeypatch, max_pool=max_pool)
    with pytest.raises(torch.OutOfMemoryError):
        ops.fastest(CPU, torch.float32)
    assert ops.fastest(CPU, torch.float32).libraries == {"max_pool": "new"}


def test_a_gpu_without_triton_says_so(monkeypatch, notices):
    monkeypatch.delattr(ops, "kernels", raising=False)
    monkeypatch.setitem(sys.modules, "model.ops.kernels", None)
    assert choice.triton_kernels() == []
    (line,) = notices()
    assert "without Triton's kernels and CUDA graphs" in line


@pytest.mark.skipif(not tiny.HAS_INT8, reason="needs an x86-64 CPU")
def test_int8_proves_itself_where_onednn_is_held_to_avx2():
    script = (
        "import torch, model; print(model.ops.fastest(torch.device('cpu'), torch.float32, True).libraries['pack_conv'])"
    )
    variables = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tiny.ROOT, env=variables).strip() == b"int8"
