"""Compile every kernel that the real models launch, with no GPU. The interpreter accepts more than the compiler."""

import torch
import triton
from meta_device import meta_batch, use_kernels_on_meta
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import model
from trainer import FasterRCNNTrainer

POINTERS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
POINTERS |= {torch.int64: "i64", torch.int32: "i32", torch.bool: "u1"}
SHARED_MEMORY = 48 * 1024  # what any GPU gives a block
done = set()


def compiling_for(arch, dtype):
    def run(kernel, *arguments, grid, warmup, num_warps=4, enable_fp_fusion=True, **constants):
        signature, aligned = {}, {}
        for index, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=False)):
            if isinstance(value, torch.Tensor):
                signature[parameter.name], aligned[index,] = f"*{POINTERS[value.dtype]}", [["tt.divisibility", 16]]
            else:
                signature[parameter.name] = "fp32" if isinstance(value, float) else "i32"
        branches = [constants.get(name) for name in ("TRAINING", "BACKWARD", "WINDOW")]
        if (key := (kernel.__name__, arch, *signature.values(), *branches)) not in done:
            done.add(key)
            source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned)
            options = {"num_warps": num_warps, "enable_fp_fusion": enable_fp_fusion}
            compiled = triton.compile(source, GPUTarget("cuda", arch, 32), options)
            assert compiled.asm["cubin"] and compiled.metadata.shared <= SHARED_MEMORY
            if dtype in (getattr(value, "dtype", None) for value in arguments) or "count" in signature:
                print(f"{kernel.__name__}:sm{arch}")

    return run


if __name__ == "__main__":
    for arch, precision, dtype in ((90, "bf16", torch.bfloat16), (75, "fp16", torch.float16)):
        use_kernels_on_meta(setattr, compiling_for(arch, dtype))
        for kind in model.BACKBONES.values():
            with torch.device("meta"):
                net = kind(pretrained=False, precision=precision).to("meta")
            batch = meta_batch()
            FasterRCNNTrainer(net).train_step(*batch)
            with torch.no_grad(), net.runtime.weights.in_use():
                net.eval().detect(batch[0], batch[4], batch[4], 0.05)
