"""Compare every spec with the first one."""

import json
import os
import sys
from pathlib import Path

import numpy as np

for model in sorted(Path(os.environ["PEER_OUT"]).iterdir()):
    print(f"\n{model.name}")
    base = None
    for spec in sys.argv[1:]:
        r = json.loads((model / spec / "result.json").read_text())
        if "error" in r:
            print(f"  {spec:22} FAIL {r['error'][:160]}")
            continue
        r["y"], r["p50"] = np.load(model / spec / "y.npy"), np.median(r["ms"])
        base = base or r
        delta = {k: r["ops"].get(k, 0) - base["ops"].get(k, 0) for k in {*r["ops"], *base["ops"]}}
        top = ", ".join(f"{k} {delta[k]:+.2f}" for k in sorted(delta, key=lambda k: -abs(delta[k]))[:3])
        print(
            f"  {spec:22} p50 {r['p50']:6.2f} ms x{r['p50'] / base['p50']:.2f}  p90 {np.percentile(r['ms'], 90):6.2f}"
            f"  max|d| {np.abs(r['y'] - base['y']).max():.1e}  ops(ms): {top}"
        )
