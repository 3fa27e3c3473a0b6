"""One release against itself, 300 times: a third on tiny models, a third on larger ones, a third beside a CPU hog."""

import itertools
import subprocess
import sys
from collections import Counter

import onnx_matrix
from harness import MINILM_INT8, layers, model, runtime, verdict, write_matrix

HOG = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.05, 1.0)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0.05, 1.0))
"""
TWICE = runtime("1.27.0") + runtime("1.27.0", extra='label = "again"')
TINY = [layers(1, 4, 1), layers(2, 16, 1), layers(6, 64, 16), "builtin:control_flow"]
LARGER = ["builtin:encoder", "builtin:cnn", layers(20, 256, 64), layers(20, 512, 128)] * 3 + [MINILM_INT8]
GROUPS = [
    ("tiny", TINY, 1, 100),
    ("quiet", LARGER, 1, 50),
    ("quiet", LARGER, 2, 50),
    ("busy", LARGER, 1, 75),
    ("busy", LARGER, 2, 25),
]

every, two_threads, seeds = Counter(), Counter(), itertools.count()
for name, paths, threads, count in GROUPS:
    hog, verdicts = subprocess.Popen([sys.executable, "-c", HOG]) if name == "busy" else None, Counter()
    try:
        # Matrices of one comparison each: a larger one would be held to a stricter level, and pass more easily.
        for path in itertools.islice(itertools.cycle(paths), count):
            measure = f"threads = {threads}\nseed = {next(seeds)}\nprofile = false\nprobe = false"
            cell = onnx_matrix.run(write_matrix(TWICE, model(path), measure=measure))["cells"][1]
            assert cell["accuracy"]["verdict"] == "match"
            verdicts.update([cell["latency"]["verdict"], *(["heavier"] if cell["heavier"] else [])])
    finally:
        if hog:
            hog.kill()
    print(f"{name}, {threads} threads: {dict(verdicts)}", flush=True)
    every += verdicts
    two_threads += verdicts if threads == 2 else Counter()
alarms, undecided = every["slower"] + every["faster"], two_threads["inconclusive"]
of = two_threads.total() - two_threads["heavier"]
met = [
    verdict(f"{alarms} false alarms in 300 (at most 1)", alarms <= 1),
    verdict(f"{every['heavier']} of 300 are heavier (at most 1)", every["heavier"] <= 1),
    verdict(f"{undecided} of {of} with two threads are undecided (at most 10%)", undecided <= of / 10),
]
sys.exit(not all(met))
