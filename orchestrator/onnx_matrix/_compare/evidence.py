"""What a case did on a sample, and the policy by which that is judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from onnx_matrix_schemas.cells import Agreed, OutputAccuracy, Placement, Remark, Status
from onnx_matrix_schemas.matrix import Limits, Tolerance

if TYPE_CHECKING:  # They import onnx, and runners are started before that is paid for.
    from onnx_matrix._models.tensors import Values
    from onnx_matrix._models.traits import Traits

CPU_PROVIDER = "CPUExecutionProvider"
LOWER_PRECISIONS = {"tf32": 10, "f16": 10, "bf16": 16}
"""Each with the ONNX element type that has as many digits."""


@dataclass
class Failure(Exception):
    status: Status
    message: str
    stage: str | None = None
    signal: str | None = None
    log: str | None = None
    absent: bool = False
    """The device or its provider was not there, or did not start."""

    def __str__(self) -> str:
        return self.message

    @property
    def may_lack_memory(self) -> bool:
        return self.status == "out_of_memory" or self.signal == "SIGKILL"

    def __reduce__(self) -> tuple[type[Failure], tuple[object, ...]]:
        return Failure, tuple(vars(self).values())


@dataclass(frozen=True)
class Asked:
    """Where the matrix wants the model to run."""

    target: str
    implementation: str = ""
    device: str = "cpu"
    provider: str | None = None
    allow_partial: bool = True
    require_device: bool = False
    processor: str = "native"

    def needs_the_same_as(self, other: Asked) -> bool:
        return (self.implementation, self.device, self.provider) == (other.implementation, other.device, other.provider)


@dataclass(frozen=True)
class Facts:
    """Where it did run."""

    device_used: str = "cpu"
    simulated: bool = False
    compute_precision: str | None = None
    provider: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    placement: list[Placement] | None = None
    fell_back_inside: bool = False
    proves_device: bool = True

    @property
    def lower_precision(self) -> str | None:
        """An accelerator's, where it is below float32. On a CPU that is a choice, and is held to the model's own."""
        is_accelerated = self.device_used != "cpu" or self.simulated
        return self.compute_precision if is_accelerated and self.compute_precision in LOWER_PRECISIONS else None

    @property
    def nodes_on_cpu(self) -> int:
        return sum(item.nodes or 0 for item in self.placement or () if item.provider == CPU_PROVIDER)


@dataclass(frozen=True)
class Noise:
    """How far a reference's outputs move when only its rounding changes."""

    source: Literal["unoptimised", "nudged"]
    rms: dict[str, float]


@dataclass
class Evidence:
    asked: Asked
    failure: Failure | None = None
    calls: list[Values] = field(default_factory=list)
    """Each call's outputs."""
    ms: list[float] = field(default_factory=list)
    again: list[Values] | None = None
    """Those of a repeat of all the calls, where they were not the same bytes."""
    facts: Facts = Facts()
    noise: list[Noise] | None = None
    """None until it is measured, which is done only for a reference that something differs from."""
    peak_memory_mb: float | None = None
    log: str | None = None
    remarks: list[Remark] = field(default_factory=list)
    earlier: int = 0
    """How many samples its process had taken before."""
    unloading: Failure | None = None
    """What went wrong when the session was let go of."""


@dataclass(frozen=True)
class Policy:
    traits: Traits
    tolerance: Tolerance = field(default_factory=Tolerance)
    agreement: Agreed | None = None
    """What to measure over all samples, and the bounds if the user gave any."""
    show_data: bool = False
    margin_ms: float | None = None
    """The model's own."""
    is_for_probe: bool = False
    random: frozenset[str] = frozenset()
    """The outputs that the first sample showed to be drawn at random."""
    unsteady: frozenset[str] = frozenset()
    """Those on which it showed that the reference does not repeat itself."""
    covered: frozenset[str] = frozenset()
    """Those whose values an agreement judges."""
    open: frozenset[str] = frozenset()
    """Those that the standard leaves open under a probe."""
    discredited: frozenset[str] = frozenset()
    """Those on which the referee has found the baseline wrong, so that it is no measure of the others."""
    rounding: Mapping[str, tuple[OutputAccuracy, ...]] = field(default_factory=dict)
    """The differences that it has put down to rounding."""

    def for_sides(self, is_probe: bool, *sides: Evidence | None) -> Policy:
        policy = replace(self, is_for_probe=True) if is_probe else self
        if lowered := [name for side in sides if side and (name := side.facts.lower_precision)]:
            # Of the two types, bfloat16 has the higher number and the fewer digits.
            half_type = max(policy.traits.half_type or 0, *(LOWER_PRECISIONS[name] for name in lowered))
            policy = replace(policy, traits=replace(policy.traits, half_type=half_type))
        return policy

    def at_the_precision_of(self, side: Evidence) -> Policy:
        """Against the truth, a lower precision that the matrix chose is no fault, on a CPU either."""
        chosen = LOWER_PRECISIONS.get(side.facts.compute_precision or "", 0)
        return replace(self, traits=replace(self.traits, half_type=max(self.traits.half_type or 0, chosen) or None))

    def with_default_limits(self) -> Policy:
        return replace(self, tolerance=Tolerance())

    @property
    def is_by_agreement(self) -> bool:
        return self.agreement is not None and (self.agreement.at_least, self.agreement.most_drop) != (None, None)

    def covering(self) -> Policy:
        """For one who measures the agreement. State counts only through the output that is measured."""
        if not (self.agreement and self.is_by_agreement):
            return self
        return replace(self, covered=self.traits.state | {str(self.agreement.output)})

    def own_limits(self, output: str) -> Limits | None:
        return self.tolerance.outputs.get(output)

    def limits(self, output: str) -> Limits:
        own = self.own_limits(output)
        return self.tolerance.model_copy(update=own.model_dump(exclude_none=True)) if own else self.tolerance
