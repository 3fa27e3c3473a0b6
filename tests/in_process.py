"""A runtime that lives in the test's own process, so that a whole run takes a fraction of a second and no venv.

The runner's real Caller makes the calls. Only the process and the model's arithmetic are faked.
"""

import contextlib
from dataclasses import dataclass, field

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._envs.recipe import Recipe
from onnx_matrix._envs.runner import Runner
from onnx_matrix._plan.matrix_file import read_matrix
from onnx_matrix._plan.plan import make_plan
from onnx_matrix._plan.targets import Resolver, Target
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._sessions.lab import Lab
from onnx_matrix_runner.adapters import Session
from onnx_matrix_runner.calls import Caller
from onnx_matrix_schemas.results import TargetInfo

FIRST_ROW = 1000


class Lost(BaseException):
    """The process died or hung, which the runner cannot catch."""


@dataclass
class Plant:
    version: str
    act: str
    """wrong, error, crash or hang."""
    row: int | None = None
    """The sample whose first value is FIRST_ROW and so many more; or else,"""
    call: int | None = None
    """a session's call of this number."""
    output: int = 0
    fired: list[int] = field(default_factory=list)


class PlantedSession(Session):
    """Computes y = -x and z = 2x, and r at random if the model has a third output, unless it is a copy with draws."""

    def __init__(self, job, plants, chance):
        self._count, self._plants, self._chance, self._calls = len(job.output_types), plants, chance, 0
        self._is_random = not job.path.endswith("model.onnx")

    def bind(self, feed):
        return lambda: self._infer(feed["x"])

    def _infer(self, x):
        self._calls += 1
        outputs = [-x, x + x, self._chance.standard_normal(x.shape).astype(x.dtype) * self._is_random][: self._count]
        for plant in self._plants:
            if self._calls == plant.call or (plant.row is not None and x.flat[0] == FIRST_ROW + plant.row):
                plant.fired.append(self._calls)
                if plant.act == "error":
                    raise RuntimeError("planted")
                if plant.act != "wrong":
                    raise Lost("crashed" if plant.act == "crash" else "timeout")
                outputs[plant.output] = 7 - outputs[plant.output]
        return outputs


class InProcessRunner(Runner):
    def __init__(self, plants, chance):
        self.alive, self.show_data, self.parts, self.log_limit = True, False, [], 1
        self._plants, self._chance, self._log, self._withheld, self._stage = plants, chance, b"", None, "run"

    def close(self):
        self.alive = False

    def peak_memory_mb(self):
        return 1

    def load(self, job):
        plants = [plant for plant in self._plants if job.path.endswith(("m.onnx", "model.onnx"))]
        self._caller = Caller(PlantedSession(job, plants, self._chance), lambda: None)
        return {"load_ms": 1, "device_used": "cpu"}

    def unload(self):
        self._caller = None

    def opinion(self, sample, rounding, patience):
        return {"ran": self._caller.make(sample), "open": [], "beyond_domain": []}

    def begin_run(self, samples):
        self._samples, self.parts = samples, []

    def finish_run(self, patience=1):
        try:
            for sample in self._samples:
                self.parts.append(self._caller.make(sample))
        except Lost as lost:
            self.close()
            raise Failure(lost.args[0], "planted", "run") from None


def lab_with(plants, chance):
    class InProcessLab(Lab):
        def start_ahead(self, targets):
            pass

        def start(self, target):
            return InProcessRunner([p for p in plants if p.version == target.info.version], chance)

        def fresh(self, target):
            return contextlib.closing(self.start(target))

    return InProcessLab


class ExactVersions(Resolver):
    def _expand(self, index, spec, device, processor):
        entry = self.file.matrix.runtime[index]
        info = TargetInfo(target=f"{entry.name}-{spec}-cpu", runtime=entry.name, version=spec, device="cpu")
        return [Target(info, entry, Settings(threads=1), Recipe(entry.name, "3.11", {entry.name: spec}))]


def planned(matrix):
    return make_plan(ExactVersions(read_matrix(matrix)))
