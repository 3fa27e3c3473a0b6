"""What probes add: to a default run of MiniLM on two releases, and to a check-only sweep of the node tests.

python benchmarks/probes.py FOLDER      (scripts/node_tests.py fetches that folder)
"""

import statistics
import sys
from pathlib import Path

from harness import MINILM, model, runtime, timed, verdict, write_matrix


def added(path: object, measure: str, pairs: int) -> tuple[float, str]:
    times = {True: [], False: []}
    for seed in range(pairs):
        for probe, taken in times.items():
            settings = f"probe = {str(probe).lower()}\nseed = {seed}\n{measure}"
            seconds, report = timed(write_matrix(runtime("1.24.4", "1.27.0"), model(path), measure=settings))
            assert bool(report["answers"][1]["evidence"]["probes"]) == probe
            assert path != MINILM or not {"broken", "mismatch"} & set(report["cells"][1]["kinds"])
            taken.append(seconds)
    probed, plain = map(statistics.median, times.values())
    return probed / plain, f"{probed / plain:.2f} times as long, {probed:.1f} s against {plain:.1f} s"


ratio, said = added(MINILM, "", 9)
small = verdict(f"MiniLM: {said} (at most 1.25)", ratio <= 1.25)
ratio, said = added(Path(sys.argv[1]).absolute(), "latency = false", 1)
sys.exit(not (verdict(f"node tests: {said} (at most 3)", ratio <= 3) and small))
