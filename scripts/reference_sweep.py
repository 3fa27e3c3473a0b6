"""Probe the standard's node tests on the newest ONNX Runtime and OpenVINO, with onnx.reference as the baseline.

python scripts/reference_sweep.py TESTS OUT      (scripts/node_tests.py fetches the tests)

It lists each finding by operator, and keeps the feeds in OUT. The reference has faults too, so read each with care.
A matrix cannot name the reference, so this drives the sweep directly.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import onnx

from onnx_matrix._commands.run import plan_for
from onnx_matrix._plan.matrix_file import validated
from onnx_matrix._plan.witnesses import reference_evaluator
from onnx_matrix._reports.causes import worded
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sweep.sweep import Sweep
from onnx_matrix._system.progress import Progress

tests, out = map(Path, sys.argv[1:])
runtimes = [{"name": "onnxruntime"}, {"name": "openvino"}]
matrix = {"measure": {"latency": False, "timeout": 20}, "runtime": runtimes, "model": [{"path": str(tests)}]}
plan = plan_for(validated(matrix, Path.cwd()), Progress())
targets = [reference_evaluator(), *plan.targets]
found = defaultdict(list)


def store(cells, feeds):
    for name, content in feeds.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content)
    for cell in (worded(cell) for cell in cells[1:] if cell.baseline == targets[0].id):
        for probe in (probe for probe in cell.probes if probe.finding):
            operators = {node.op_type for node in onnx.load(cell.model_info.path).graph.node}
            key = cell.target, probe.verdict, "several" if len(operators) > 1 else operators.pop()
            found[key].append([cell.model, probe.name, probe.finding.reason, probe.finding.file])


with Lab(plan.matrix.measure, Progress()) as lab:
    baselines = dict.fromkeys((target.id for target in targets), targets[0].id)
    Sweep(lab, baselines, [], 1).run([(spec, targets) for spec in plan.models], store)
(out / "findings.json").write_text(json.dumps([[*key, items] for key, items in sorted(found.items())]))
for (target, verdict, operator), items in sorted(found.items()):
    models, probes = (sorted({item[place] for item in items}) for place in (0, 1))
    print(f"{target} {verdict} {operator}: {len(models)} tests, under {', '.join(probes)}; as {items[0][2][:100]}")
