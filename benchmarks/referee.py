"""What the referee adds to a default run of MiniLM on two releases, and to a model that is too large for it."""

import shutil
import statistics
import sys

from harness import MINILM, model, runtime, timed, verdict, write_matrix
from onnx_matrix._system.files import cache_folder

RELEASES = runtime("1.24.4", "1.27.0")
WHISPER = model("hf://Xenova/whisper-tiny/onnx/encoder_model.onnx", "shapes = { input_features = [1, 80, 3000] }")


def medians(entry: str, measure: str, rounds: int, outcome: str) -> list[float]:
    """Without the referee, with nothing cached, and again."""
    times = [[], [], []]
    for seed in range(rounds):
        shutil.rmtree(cache_folder("witnesses"))
        for taken, referee in zip(times, ("false", "true", "true"), strict=True):
            seconds, report = timed(
                write_matrix(RELEASES, entry, measure=f"referee = {referee}\nseed = {seed}\n{measure}")
            )
            accuracy = report["cells"][1]["accuracy"]
            assert (accuracy["truth"] or accuracy["no_truth"]) == (outcome if referee == "true" else "off")
            taken.append(seconds)
    return [*map(statistics.median, times)]


plain, first, later = medians(model(MINILM), "", 11, "right")
without, large, _ = medians(WHISPER, "latency = false\nprobe = false", 3, "too_large")
met = [
    verdict(
        f"a first run: {first / plain:.2f} times, {first:.1f} s against {plain:.1f} s (at most 1.25)",
        first <= 1.25 * plain,
    ),
    verdict(f"a later one: {later / plain:.2f} times, {later:.1f} s (at most 1.05)", later <= 1.05 * plain),
    verdict(f"too large: {large - without:+.2f} s (at most 1)", large <= without + 1),
]
sys.exit(not all(met))
