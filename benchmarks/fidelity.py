"""Our ratio between two runtimes against that of bare steady loops, and our p50 against the loop's own."""

import statistics
import sys

import numpy as np
from onnx import helper

from harness import bare_loop_ms, model, orchestrate, python_of, runtime, saved, verdict, write_matrix

LOOPS = {
    "onnxruntime 1.27.0": """
import functools, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
run = functools.partial(ort.InferenceSession(path, options).run, None)
""",
    "openvino 2026.5.1": """
import functools, openvino as ov
config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
request = ov.Core().compile_model(path, "CPU", config).create_infer_request()
run = functools.partial(request.infer, share_inputs=True, share_outputs=True)
""",
}
# A bare loop is one process, where a run takes several.
RUNS, LOOPS_A_RUN = 7, 4


def slow_first_call() -> tuple[object, list[int]]:
    """With a free dimension, OpenVINO compiles each convolution's kernel on the first call."""
    widths, rng = range(4, 28), np.random.default_rng(0)
    weights = {f"w{n}": rng.standard_normal((n + 1, n, 3, 3), np.float32) / np.float32(3 * n**0.5) for n in widths}
    nodes = [helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"x{n + 1}"], pads=[1] * 4) for n in widths]
    return saved("slow-first-call", nodes, {"x4": ["batch", 4, 8, 8]}, {"x28": ["batch", 28, 8, 8]}, weights), [
        1,
        4,
        8,
        8,
    ]


def large_tensors() -> tuple[object, list[int]]:
    shape = [1, 25, 512, 512]
    return saved("50-MB", [helper.make_node("Tanh", ["x4"], ["y"])], {"x4": shape}, {"y": shape}), shape


met, targets = [], runtime("1.27.0") + runtime("2026.5.1", name="openvino")
orchestrate(write_matrix(targets, model("builtin:cnn")), "--check-only")
pythons = {name: python_of(name) for name in LOOPS}
for path, shape in (slow_first_call(), large_tensors()):
    values = f"np.random.default_rng(0).standard_normal({shape}, np.float32)"
    feed = f"import numpy as np\npath = {str(path)!r}\nfeed = {{'x4': {values}}}\n"
    ours, bare, firsts = [], [], []
    for seed in range(RUNS):
        measure = f"seed = {seed}\nprofile = false\nprobe = false"
        timings = [
            cell["latency"] for cell in orchestrate(write_matrix(targets, model(path), measure=measure))["cells"]
        ]
        ours.append([timings[1]["ratio"], *(timing["p50_ms"] for timing in timings)])
        for _ in range(LOOPS_A_RUN):
            loops = [bare_loop_ms(pythons[name], feed + code, 0.5) for name, code in LOOPS.items()]
            bare.append([loops[1] / loops[0], *loops])
        firsts.append(timings[1]["first_ms"])
    print(f"{path.stem}: OpenVINO's first call takes {statistics.median(firsts):.1f} ms")
    for place, name in enumerate(["the ratio", *(f"{name} in ms" for name in LOOPS)]):
        mine, theirs = (statistics.median(row[place] for row in side) for side in (ours, bare))
        met.append(verdict(f"  {name}: {mine:.3f} against {theirs:.3f} (within 5%)", abs(mine / theirs - 1) <= 0.05))
sys.exit(not all(met))
