"""Keeps inputs that we made up, or that are invalid, from counting for or against a runtime."""

from __future__ import annotations

from collections.abc import Mapping

from onnx_matrix._compare.evidence import Failure
from onnx_matrix._execute.restarting import RestartingSession
from onnx_matrix._execute.runners import FirstLook
from onnx_matrix._inputs.probes import probes_for
from onnx_matrix._inputs.subject import Subject
from onnx_matrix._runtimes.errors import is_about_inputs, is_about_parameters, is_unsupported
from onnx_matrix._sessions.lab import Lab
from onnx_matrix._sessions.observe import Observation, observe
from onnx_matrix._sessions.session import Case
from onnx_matrix._verdict.judge import Ruling
from onnx_matrix._verdict.ledger import Stop
from onnx_matrix._verdict.probes import has_moved
from onnx_matrix_schemas.cells import InputInfo, Remark


def blame_guessed_inputs(lab: Lab, subject: Subject, seen: Mapping[str, Observation]) -> dict[str, Stop]:
    """An error at run time on every release, optimised or not, says nothing about any of them."""
    reached = [item for item in seen.values() if not item.evidence.failure or item.evidence.failure.stage == "run"]
    # A runtime that runs on with an index out of range does not clear the inputs by its success.
    strict = [item for item in reached if item.case.target.kind.checks_indices and not item.case.target.info.provider]
    if not (said := _refusal(strict or reached, reached)):
        return {}
    suspects = _suspects(subject, reached[0], said)
    # The user's own samples are to blame only where nothing takes them.
    if not (suspects or (subject.entry.samples and _refusal(reached, reached))):
        return {}
    plain = strict[0].case.target.unoptimised() if strict else None
    if plain and not observe(lab, Case(subject.model, plain), strict[0].sample).evidence.failure:
        return {}
    problem = Remark.of("refused_samples", reached[0].sample.source)
    if suspects:
        listed = ", ".join(f"{item.name} ({item.dtype} {item.shape})" for item in suspects[:6])
        problem = Remark.of("unsuited_inputs", listed, suspects[0].name)
    stop = Stop(Ruling("bad_input"), Failure("bad_input", said, "run"), problem)
    innocent = (item for item in reached if not item.evidence.failure or item.evidence.failure.status == "run_error")
    return {item.case.target.id: stop for item in innocent}


def never_reach_the_model(lab: Lab, subject: Subject, look: FirstLook) -> bool:
    """Whether the outputs stay the same for all generated inputs, as a text model's do on words that it lacks."""
    first = look.seen
    if not first.sample.guessed or subject.entry.samples:
        return False
    random, tried = subject.policy.traits.random, False
    if len(random) == len(first.evidence.calls[0]):
        return False
    with RestartingSession(lab, first) as session:
        done = look.probing.results
        probes = list(done) if lab.settings.probe else probes_for(subject, first.sample, lab.settings.seed)
        # What only an extreme value moves was not compared in any way that can fail a run.
        ordinary = (probe for probe in probes if probe.against == "baseline" and not probe.extreme)
        results = (done.get(probe) or session.run(probe.sample) for probe in ordinary)
        for outputs in (call for evidence in results if evidence for call in evidence.calls):
            if has_moved(outputs, first.evidence.calls[0], random):
                return False
            tried = True
    return tried


def _refusal(judges: list[Observation], everyone: list[Observation]) -> str | None:
    """What the runtime said, if all the judges refused and it may have been about the inputs."""

    def refused(item: Observation) -> bool:
        return bool(item.evidence.failure and item.evidence.failure.status == "run_error")

    if not judges or not all(map(refused, judges)) or is_unsupported(said := str(judges[0].evidence.failure)):
        return None
    return said if all(map(refused, everyone)) or is_about_inputs(said) else None


def _suspects(subject: Subject, seen: Observation, said: str) -> list[InputInfo]:
    """The likeliest first. Plain floats of a fixed shape are valid, unless the error says otherwise."""
    tensors = {port.name: port.type.tensor_type for port in subject.model.graph.inputs}
    fixed = {
        name
        for name, kind in tensors.items()
        if kind.HasField("shape") and all(d.dim_value > 0 for d in kind.shape.dim)
    }
    cleared = set() if is_about_parameters(said) else fixed
    guessed = [item for item in subject.info.inputs if item.name in seen.sample.guessed]
    suspects = [item for item in guessed if not (item.name in cleared and "float" in item.dtype)]
    suspects = [item for item in suspects if f"'{item.name}'" in said] or suspects
    return sorted(suspects, key=lambda item: item.name not in subject.workload.arbitrary)
