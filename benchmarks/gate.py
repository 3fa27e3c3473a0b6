"""A gate on a change that touches no pin and no model, and on an unrelated package, against a bump."""

import statistics
import subprocess
import sys

from harness import layers, model, timed, verdict, write_matrix

matrix = write_matrix('[[runtime]]\nname = "onnxruntime"\n', model("model.onnx"))
folder = matrix.parent
layers(20, 512, 128).replace(folder / "model.onnx")
(folder / "requirements.txt").write_text("onnxruntime==1.24.4\nflask==3.0.0\n")
for number in range(2000):
    (folder / f"module_{number}.py").write_text(f"NUMBER = {number}\n")
for words in ("init -q", "add -A", "-c user.name=Test -c user.email=test@example.invalid commit -qm Start"):
    subprocess.run(["git", *words.split()], cwd=folder, check=True)


def gate(cells: int) -> float:
    taken, report = timed("gate", matrix, "--base", "HEAD")
    assert (report["exit_code"], len(report["cells"])) == (0, cells), "a wrong verdict"
    return taken


(folder / "module_0.py").write_text("NUMBER = -1\n")
unrelated = statistics.median(gate(0) for _ in range(7))
(folder / "requirements.txt").write_text("onnxruntime==1.24.4\nflask==3.0.1\n")
package = max(gate(0) for _ in range(5))
(folder / "requirements.txt").write_text("onnxruntime==1.24.3\nflask==3.0.0\n")
bump = min(gate(2) for _ in range(2))
said = f"{unrelated:.2f} s (under 2 s), and {package:.2f} s for another package (under 5 s), against {bump:.1f} s"
sys.exit(not verdict(said, unrelated < 2 and package < 5))
