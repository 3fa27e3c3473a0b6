"""One release against itself, 1,000 times, a third of them beside a CPU hog. Any kind of finding is an alarm.

python benchmarks/false_alarms.py [GROUP...]
"""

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
    ("tiny", TINY, 1, 460),
    ("quiet", LARGER, 1, 150),
    ("quiet", LARGER, 2, 50),
    ("busy", TINY, 1, 200),
    ("busy", LARGER, 1, 115),
    ("busy", LARGER, 2, 25),
]

every, two_threads, seeds = Counter(), Counter(), itertools.count()
for name, paths, threads, count in (group for group in GROUPS if group[0] in (sys.argv[1:] or group)):
    hog, verdicts = subprocess.Popen([sys.executable, "-c", HOG]) if name == "busy" else None, Counter()
    try:
        # Matrices of one comparison each: a larger one would be held to a stricter level, and pass more easily.
        for path in itertools.islice(itertools.cycle(paths), count):
            measure = f"threads = {threads}\nseed = {next(seeds)}\nprofile = false"
            cells = onnx_matrix.run(write_matrix(TWICE, model(path), measure=measure))["cells"]
            assert cells[1]["accuracy"]["verdict"] == "match"
            latency = cells[1]["latency"]
            speeds = [latency["verdict"], *([latency["large"]["verdict"]] if latency["large"] else [])]
            found = [*cells[0]["kinds"], *cells[1]["kinds"], *(speed for speed in speeds if speed == "faster")]
            verdicts["alarm" if found else "undecided" if "inconclusive" in speeds else "same"] += 1
            if found:
                print(f"  {path}, {measure!r}: {found} {speeds} {cells[1]['heavier']}", flush=True)
    finally:
        if hog:
            hog.kill()
    print(f"{name}, {threads} threads: {dict(verdicts)}", flush=True)
    every += verdicts
    two_threads += verdicts if threads == 2 else Counter()
undecided, of = two_threads["undecided"], two_threads.total()
met = [
    verdict(f"{every['alarm']} false alarms in {every.total():,} (at most 1 in 1,000)", every["alarm"] <= 1),
    verdict(f"{undecided} of {of} with two threads are undecided (at most 10%)", undecided <= of / 10),
]
sys.exit(not all(met))
