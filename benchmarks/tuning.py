"""Is a gain that tune reports real, and does it stay silent when there is none?"""

import statistics
import sys

from harness import MINILM, MINILM_FEED, bare_loop_ms, model, orchestrate, python_of, runtime, verdict, write_matrix

INERT = '[tune]\nonly_listed = true\nsession_options = { "session.no_such_setting" = [1, 2, 3, 4] }\n'

RUNS = 5


def tuned_and_bare(seed: int) -> tuple[float, float]:
    """The gain of a second thread moves with the load on the machine, so each search has bare loops right beside it."""
    matrix = write_matrix(runtime("1.27.0"), model(MINILM), "[tune]\nthreads = [1, 2]\n", measure=f"seed = {seed}")
    [tuned] = orchestrate("tune", matrix)["tuned"]
    assert tuned["improved"], "no gain was found"
    path = next(line for line in tuned["python"].splitlines() if ".onnx" in line).strip(" ,")
    defaults = f"""
import functools, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
run = functools.partial(ort.InferenceSession({path}, options).run, None)
"""
    python = python_of("onnxruntime 1.27.0")
    ratios = [
        bare_loop_ms(python, MINILM_FEED + tuned["python"]) / bare_loop_ms(python, MINILM_FEED + defaults)
        for _ in range(3)
    ]
    print(f"{tuned['settings']}: {tuned['ratio']:.3f}; bare", *(f"{ratio:.3f}" for ratio in ratios), flush=True)
    return tuned["ratio"], statistics.median(ratios)


ours, bare = map(statistics.median, zip(*map(tuned_and_bare, range(RUNS)), strict=True))
real = verdict(f"{ours:.3f} by tune, {bare:.3f} by a bare script (within 10%)", abs(ours / bare - 1) <= 0.1)
matrices = [
    write_matrix(runtime("1.27.0"), model("builtin:encoder"), INERT, measure=f"seed = {seed}") for seed in range(20)
]
silent = sum(not orchestrate("tune", matrix)["tuned"][0]["improved"] for matrix in matrices)
sys.exit(not (verdict(f"no gain claimed in {silent} of 20 inert searches (at least 19)", silent >= 19) and real))
