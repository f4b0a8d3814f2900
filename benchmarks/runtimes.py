"""Time a prediction beside the peers that a user would deploy: torchvision's own export, and its compiled extractor.

python benchmarks/runtimes.py [--only=TEXT] [--rounds=7]

It needs onnx, onnxruntime and openvino. The share is that of torchvision's fp32 detections which a peer gives too.
"""

import io
import sys
import warnings
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import fire
import onnxruntime
import torch
from peer import Peer
from speed import CASES, build
from timing import milliseconds, photograph, print_header, print_row, ratio, timings
from torchvision.ops import box_iou

from model.engine.runtime import DTYPES
from model.ops import first_line

CPU = torch.device("cpu")


def exported(peer, image):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(peer.net.eval(), ([torch.from_numpy(image) / 255],), file, opset_version=17, dynamo=False)
    return file.getvalue()


def in_onnx_runtime(graph):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next side
    session = onnxruntime.InferenceSession(graph, options)
    return lambda image: session.run(None, {session.get_inputs()[0].name: image.astype("float32") / 255})[0]


def in_openvino(graph, precision):
    sys.modules["openvino_telemetry"] = None  # OpenVINO does without it, and then reports to nobody
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f"), "PERFORMANCE_HINT": "LATENCY"}
    compiled = core.compile_model(core.read_model(graph), "CPU", settings | {"ENABLE_CPU_PINNING": False})
    return lambda image: compiled(image.astype("float32") / 255)[0]


def in_torch(case, precision=None, compiled=False):
    torch.manual_seed(0)
    peer = Peer(case.backbone, case.classes, *case.sides, CPU, DTYPES.get(precision), compiled)
    peer.net.roi_heads.box_predictor.cls_score.weight.data *= 30  # so that random weights find something

    def predict(image):
        return peer.predict([image])[0]["boxes"].float().numpy()

    return peer, predict


def report(case, rounds):
    image = photograph(case.image)
    peer, reference = in_torch(case)
    graph, expected = exported(peer, image), torch.from_numpy(reference(image))
    for precision in ["fp32", *["bf16"] * (build(case, CPU).runtime.dtype(CPU) == torch.bfloat16)]:
        makers = {"ONNX Runtime": partial(in_onnx_runtime, graph)} if precision == "fp32" else {}
        makers["OpenVINO"] = partial(in_openvino, graph, precision)
        makers["compiled"] = lambda precision=precision: in_torch(case, precision, compiled=True)[1]
        contenders, shares = {"ours": partial(build(case, CPU, precision).predict, [image])}, {}
        for name, make in makers.items():
            try:
                contenders[name] = partial(make(), image)
                found = torch.from_numpy(contenders[name]())
                shares[name] = (box_iou(expected, found) > 0.9).any(1).float().mean()
            except Exception as error:
                contenders.pop(name, None)
                print(f"{name} does not run {case.name} in {precision}: {first_line(error)}", file=sys.stderr)
        times = timings(contenders, CPU, rounds)
        for name, share in shares.items():
            figures = milliseconds(times["ours"]), milliseconds(times[name]), ratio(times[name], times["ours"])
            print_row(case.backbone, precision, name, f"{share:.0%}", *figures)


def main(only="", rounds=7):
    print_header("Model", "Precision", "Peer", "Same boxes", "frcnn, ms", "Peer, ms", "Times the peer")
    for case in CASES:
        if case.int8 and only in case.backbone:
            report(case, rounds)


if __name__ == "__main__":
    fire.Fire(main)
