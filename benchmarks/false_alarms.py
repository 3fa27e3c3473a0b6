"""One release against itself: 104 comparisons, half of them beside a bursty CPU hog."""

import subprocess
import sys
from collections import Counter

from harness import MINILM_INT8, model, orchestrate, runtime, verdict, write_matrix

HOG = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.05, 1.0)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0.05, 1.0))
"""
# Separate matrices of one comparison each: a larger one would be held to a stricter level, and pass more easily.
MODELS = ["builtin:encoder", "builtin:cnn", "builtin:control_flow"] * 8 + [MINILM_INT8] * 2

tally = {}
for busy in (False, True):
    hog = subprocess.Popen([sys.executable, "-c", HOG]) if busy else None
    try:
        for threads in (1, 2):
            verdicts = tally[busy, threads] = Counter()
            for seed, path in enumerate(MODELS):
                twice = runtime("1.27.0") + runtime("1.27.0", extra='label = "again"')
                matrix = write_matrix(
                    twice, model(path), measure=f"threads = {threads}\nseed = {seed}\nprofile = false"
                )
                verdicts[orchestrate(matrix)["cells"][1]["latency"]["verdict"]] += 1
            print(f"{'busy' if busy else 'quiet'}, {threads} threads: {dict(verdicts)}", flush=True)
    finally:
        if hog:
            hog.kill()
every, quiet = sum(tally.values(), Counter()), tally[False, 1]
alarms = every["slower"] + every["faster"]
rare = verdict(f"{alarms} false alarms in {every.total()} (at most 1)", alarms <= 1)
decisive = verdict(
    f"{quiet['same']} of {quiet.total()} quiet one-thread are same (80%)", quiet["same"] >= 0.8 * quiet.total()
)
sys.exit(not (rare and decisive))
