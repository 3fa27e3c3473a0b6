"""A case, and the session that loading it gives."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx_matrix._compare.evidence import Evidence, Facts, Failure
from onnx_matrix._envs.channel import NotStarted
from onnx_matrix._envs.runner import Runner
from onnx_matrix._models.file import ModelFile
from onnx_matrix._models.samples import Sample
from onnx_matrix._models.tensors import Values, from_wire
from onnx_matrix._plan.targets import Target
from onnx_matrix._runtimes.settings import Settings
from onnx_matrix._system import host
from onnx_matrix._system.files import cache_root, digest
from onnx_matrix_schemas import wire


@dataclass(frozen=True, eq=False)
class Case:
    """A model on a target with its settings. It holds no inputs."""

    model: ModelFile
    target: Target
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The names under which outputs are compared, where they are not the model's own."""
    unused: Collection[str] = ()
    """Inputs of the workload that this model lacks."""
    poisons_heap: bool = True
    """New memory is filled with garbage, so that a kernel that reads what it never wrote is wrong every time."""

    def measured(self) -> Case:
        """For time or memory, both of which poison would add to."""
        return replace(self, poisons_heap=False)

    def with_settings(self, change: Settings) -> Case:
        return replace(self, target=self.target.with_settings(change))

    def on_threads(self, threads: int) -> Case:
        return self.with_settings(Settings(threads=threads))


class Session:
    """Takes any number of feeds. Loading raises Failure."""

    def __init__(
        self,
        runner: Runner,
        case: Case,
        *,
        profile_dir: Path | None = None,
        save_graph: Path | None = None,
        verbose: bool = False,
    ) -> None:
        self.runner, self.case = runner, case
        model, target = case.model, case.target
        if problem := target.kind.unfit(target.where, target.settings):
            raise Failure("env_error", problem, "load")
        job = wire.Job(
            path=str(model.loadable_path() if target.kind.follows_links else model.unlinked_path()),
            output_types=[port.type.tensor_type.elem_type for port in model.graph.outputs],
            input_names=[port.name for port in model.graph.inputs],
            device=target.info.device,
            provider=target.info.provider,
            plugin=target.plugin,
            setups=target.kind.setups(target.where, target.settings),
            overrides=[port.name for port in model.graph.overridable],
            allow_download=target.entry.allow_download,
            profile_dir=str(profile_dir) if profile_dir else None,
            save_graph=str(save_graph) if save_graph else None,
            verbose=verbose,
            poisons_heap=case.poisons_heap,
        )
        if target.recipe and job.device != "cpu":
            # TensorRT's own key leaves out the weights. Beside the environment, it is pruned with it.
            job.cache_dir = str(
                cache_root() / "envs" / target.recipe.key / "compiled" / digest([model.sha256, job.setups])[:20]
            )
        try:
            loaded = runner.load(job)
        except NotStarted as failure:
            if job.device not in host.devices():
                failure.status, failure.absent = "skipped", True
                failure.message = f"no {job.device} is available here; {failure}"
            raise
        except Failure as failure:
            raise self._unless_of_host(failure) from None
        self.load_ms, self.assigned_nodes = loaded["load_ms"], loaded.get("nodes", {})
        self.facts = Facts(
            loaded["device_used"],
            loaded.get("simulated", False),
            loaded.get("compute_precision"),
            loaded.get("provider"),
            loaded.get("versions", {}),
            proves_device=target.kind.proves_device(target.where),
        )
        self._outputs = [case.renamed.get(port.name, port.name) for port in model.graph.outputs]
        self._pending: Sequence[Sample] = ()
        self.patience = 1.0
        """The part of the timeout that one call may take."""

    def begin(self, samples: Sequence[Sample], repeats: int = 0) -> None:
        """The runner works while the caller does something else."""
        self._pending = samples
        self.runner.withhold(text for sample in samples for text in sample.given_texts())
        self.runner.begin_run([self._on_wire(sample, repeats) for sample in samples])

    def finish(self) -> list[Evidence]:
        """If the runner is lost, the list ends with the sample that it was lost on."""
        try:
            self.runner.finish_run(self.patience)
        except Failure as failure:
            done = map(self._evidence, self.runner.parts, self._pending[:-1])
            return [*done, Evidence(self.case.target.asked, failure)]
        return [*map(self._evidence, self.runner.parts, self._pending)]

    def run(self, sample: Sample, repeats: int = 0) -> Evidence:
        self.begin([sample], repeats)
        return self.finish()[0]

    def opinion(self, sample: Sample, rounding: str) -> tuple[Evidence, list[str], list[str]]:
        """The reference evaluator's, with the outputs that are open, and those beyond the domain."""
        self.runner.withhold(sample.given_texts())
        reply = self.runner.opinion(self._on_wire(sample, 0), rounding, self.patience)
        open_ones, beyond = ([self._outputs[place] for place in reply[key]] for key in ("open", "beyond_domain"))
        return self._evidence(reply["ran"], sample), open_ones, beyond

    def bind(self, feeds: Sequence[Values], callers: int = 0) -> None:
        """Hand over the feeds to be timed. Converting them is outside the timed call."""
        sample = Sample(tuple({**feed} for feed in feeds))
        self.runner.withhold(sample.given_texts())
        self.runner.bind(sample.feeds_on_wire(self.case.unused)[0], callers)

    def _unless_of_host(self, failure: Failure) -> Failure:
        target = self.case.target
        mend = target.kind.lack_of_host(target.where, failure.message)
        return Failure("env_error", mend, failure.stage, log=failure.log) if mend else failure

    def _on_wire(self, sample: Sample, repeats: int) -> wire.Calls:
        feeds, order = sample.feeds_on_wire(self.case.unused)
        feedback = {
            name: self._outputs.index(output) for name, output in sample.feedback.items() if output in self._outputs
        }
        wanted = [index for index, name in enumerate(self._outputs) if name in sample.only] if sample.only else None
        return wire.Calls(
            feeds=feeds,
            order=order,
            feedback=feedback,
            continues=sample.continues,
            wanted=wanted,
            repeats=max(repeats, sample.repeats),
            callers=sample.callers,
            reuses_buffers=sample.reuses_buffers,
        )

    def _evidence(self, ran: wire.Ran, sample: Sample) -> Evidence:
        evidence = Evidence(self.case.target.asked, facts=self.facts)
        names = [name for name in self._outputs if not sample.only or name in sample.only]
        if "error" in ran:
            evidence.failure = self._unless_of_host(self.runner.refusal(ran["error"], ran["message"]))
        elif (count := len(ran["outputs"][0])) != len(names):
            evidence.failure = Failure(
                "run_error", f"the runtime gave {count} outputs; the model has {len(names)}", "run"
            )
        else:
            evidence.calls, evidence.ms = _named(names, ran["outputs"]), ran["ms"]
            evidence.again = _named(names, ran["again"]) if "again" in ran else None
        return evidence


def _named(names: list[str], calls: list[list[wire.Value]]) -> list[Values]:
    return [dict(zip(names, map(from_wire, outputs), strict=True)) for outputs in calls]
