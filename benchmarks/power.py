"""A model with 10% more work, against the model itself, 20 times.

A matrix gives every target the same file, so this drives the measuring code directly.
"""

import statistics
import sys

from harness import layers, model, runtime, verdict, write_matrix
from onnx_matrix._commands.run import plan_for
from onnx_matrix._lab.lab import Lab
from onnx_matrix._lab.session import Case
from onnx_matrix._lab.variants import prepared
from onnx_matrix._plan.matrix_file import read_matrix
from onnx_matrix._progress import Progress
from onnx_matrix._timing.measure import Contender, Contest

results = []
for seed in range(20):
    models = [model(layers(count, 256, 64)) for count in (20, 22)]
    plan = plan_for(read_matrix(write_matrix(runtime("1.27.0"), *models, measure=f"seed = {seed}")), Progress())
    with Lab(plan.matrix.measure, Progress()) as lab:
        subjects = [prepared(spec, lab)[0] for spec in plan.models]
        plain, heavier = (
            Contender(Case(subject.model, plan.targets[0]), subject.workload.samples[0].calls) for subject in subjects
        )
        Contest(lab).run(plain, [heavier])
    results.append(heavier.comparison)
caught = sum(result.verdict == "slower" for result in results)
print(f"median ratio {statistics.median(result.ratio for result in results):.3f}, against 1.100 by construction")
sys.exit(not verdict(f"slower in {caught} of 20 (at least 18)", caught >= 18))
