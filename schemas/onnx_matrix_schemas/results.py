"""Stored runs. ``--json`` and report.json print the same records."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from onnx_matrix_schemas.cells import (
    Accuracy,
    Aspect,
    Cell,
    Comparison,
    Duration,
    Kind,
    Moment,
    Prose,
    Ratio,
    Record,
    Remark,
    RunId,
    Status,
)

FORMAT = 3
Gap = Literal[
    "not_run",
    "not_compared",
    "samples_not_run",
    "samples_rejected",
    "no_baseline",
    "unconfirmed",
    "inputs_unreached",
    "speed_undecided",
]
"""Why a yes was not earned."""
Reservation = Literal[
    "partly_compared",
    "rounding",
    "same_draws",
    "probes_left_out",
    "near_tie",
    "simulated",
    "emulated",
    "unknown_optimizer",
    "probe_unconfirmed",
    "lower_precision",
    "device_unproven",
    "masked",
    "new_warnings",
    "failing_tests",
    "skipped_tests",
]


class TargetInfo(Record):
    target: str
    runtime: str
    version: str
    device: str
    provider: str | None = None
    processor: str = "native"
    emulated: bool = False
    label: str | None = None
    spec: str = ""
    entry: int = 0
    python: str | None = None
    packages: dict[str, str] = {}
    skipped: Prose | None = None
    error: Prose | None = None
    is_uninstallable: bool = False
    """The error is that it cannot be installed in the project's environment."""

    def cell(self, model: str, status: Status, message: str | None = None) -> Cell:
        shared = (
            "target",
            "label",
            "runtime",
            "version",
            "device",
            "provider",
            "processor",
            "emulated",
            "python",
            "packages",
        )
        return Cell(model=model, status=status, message=message, **{name: getattr(self, name) for name in shared})


class Workaround(Record):
    settings: dict[str, object]
    python: Prose
    matrix: Prose
    still_differs: Accuracy | None = None
    note: Prose | None = None
    cost: Comparison | None = None
    cost_against: str | None = None


class Reproduction(Record):
    folder: str
    nodes: int
    original_nodes: int
    random_data: bool
    note: Prose


class Testimony(Record):
    witness: str
    outcome: Literal["sided", "both", "neither", "failed", "not_asked"]
    agrees_with: str | None = None
    distances: dict[str, float] = {}


class Signature(Record):
    """The finding that was explained, so that it can be known again."""

    version: str
    setup: str
    """A hash of the model, the inputs, the limits and the settings."""
    symptom: str
    """As in a cell's symptoms."""


class Explanation(Record):
    model: str
    target: str
    runtime: str
    kind: Kind
    signature: Signature | None = None
    last_good: str | None = None
    first_bad: str | None = None
    first_fixed: str | None = None
    back_in: str | None = None
    tried: dict[str, str] = {}
    app: bool = False
    error: Prose | None = None
    """What an application says on the first bad release."""
    inner_model: str | None = None
    """The first of an application's models that shows it."""
    is_fix: bool = False
    sample: Prose | None = None
    aspect: Aspect | None = None
    probe: str | None = None
    calls: int | None = None
    """The fewest in a row that show it, if that is several."""
    inside: list[str] = []
    """The If, Loop or Scan nodes whose body holds the operator, the outermost first."""
    advice: str | None = None
    pin: str | None = None
    """The release that pin gives for this runtime and device: the newest that suits every model."""
    operator: str | None = None
    passed_through: str | None = None
    """The output that is wrong, if it is one of the model's inputs."""
    nodes: list[str] = []
    optimization_level: str | None = None
    optimizers: list[str] = []
    workaround: str | None = None
    workaround_details: Workaround | None = None
    wrong_side: Literal["target", "baseline", "expected"] | None = None
    witnesses: list[Testimony] = []
    judgement: str | None = None
    evidence: list[Prose] = []
    reproduction: Reproduction | None = None
    missed: list[Remark] = []
    not_found: list[Prose] = []
    """What was missed, in words."""


class Trial(Record):
    settings: dict[str, object]
    status: Status | Literal["mismatch"]
    message: Prose | None = None
    signal: str | None = None
    ratio: Ratio | None = None


class Tuned(Record):
    model: str
    target: str
    improved: bool
    settings: dict[str, object]
    ratio: Ratio | None = None
    interval: tuple[Ratio, Ratio] | None = None
    p50_ms: Duration | None = None
    message: Prose
    python: Prose | None = None
    matrix: Prose | None = None
    trials: list[Trial] = []


class Recommendation(Record):
    model: str
    variant: str | None = None
    target: str | None = None
    settings: dict[str, object] = {}
    p50_ms: Duration | None = None
    message: Prose


class Reason(Record):
    model: str
    kind: Literal[Kind, Gap, Reservation]
    known: bool = Field(default=False, exclude_if=lambda known: not known)
    """The matrix accepts it."""
    processor: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """In a pin over several, the one that it shows on."""


class TriedRelease(Record):
    version: str
    answer: Literal["yes", "no", "unknown"]
    reasons: list[Reason] = []
    caveats: list[Reason] = []
    target: str = ""
    unavoidable: list[Reason] = []
    """What no setting was found to avoid."""


class WithWorkarounds(Record):
    version: str
    settings: dict[str, object]
    requirements: list[str] = []
    target: str = ""
    python: Prose | None = None
    matrix: Prose = ""
    avoids: list[Reason] = []


class Pin(Record):
    """The newest release of one runtime, on one device, that suits every model."""

    runtime: str
    device: str
    provider: str | None = None
    processors: list[str] = ["native"]
    label: str | None = None
    version: str | None = None
    """The baseline's where no newer one will do. None where that is another runtime, or nothing could be tried."""
    requirements: list[str] = []
    baseline: str = ""
    baseline_reasons: list[Reason] = []
    """Findings of the baseline itself."""
    is_baseline: bool = False
    faults: list[Reason] = []
    """Where no release is right: what this one has, as the baseline does."""
    without_truth: list[str] = []
    """The models whose outputs change on a newer release, with nothing to say which is right."""
    with_workarounds: WithWorkarounds | None = None
    releases: list[TriedRelease] = []
    """Oldest first."""
    not_tried: list[str] = []
    skipped: Prose | None = None
    unfinished: Prose | None = None
    """Why a newer release may have been missed."""


class Gate(Record):
    """What a change was compared with."""

    base: str
    commit: str
    command: list[Prose] = []
    changes: list[Prose] = []
    assumed: list[Prose] = []
    refused: list[Remark] = []
    """Changes that may matter, and could not be tested. The first detail of each is the file."""
    not_measured: list[str] = []
    """Of speed, serving, probes and referee."""


class OtherCell(Record):
    """A cell of the matrix that another run in the folder made."""

    model: str
    target: str
    run: RunId | None = None
    """None if it no longer holds."""


class RunHeader(Record):
    """What a run set out to do. A planned cell with no record is ``missing``."""

    format: int = FORMAT
    id: RunId
    tool_version: str = ""
    started: Moment
    finished: Moment | None = None
    follows: Moment | None = None
    """When the run before it had finished, which a clock that goes back can make later than its own start."""
    state: Literal["running", "complete", "interrupted"] = "running"
    command: list[Prose] = []
    matrix_sha256: str = ""
    shard: tuple[int, int] | None = None
    own_models: list[str] | None = None
    select: list[Prose] = []
    merged_from: list[RunId] = []
    fail_on: list[Literal[Kind, "unknown"]] = []
    only_new: bool = False
    incidental: bool = False
    """Started by explain or tune. No gate saw it, so it is no part of the history."""
    margin: Annotated[float, Field(gt=0, lt=1)] = 0.05
    targets: list[TargetInfo] = []
    planned: dict[str, list[int]] = {}
    matrix_cells: int = 0
    """How many the whole matrix has. A report with fewer is of a part."""
    rest: list[OtherCell] = []
    """For a part: what the folder's reports show beside it."""
    warnings: list[Prose] = []
    findings: list[Explanation] = []
    tuned: list[Tuned] = []
    recommendations: list[Recommendation] = []
    pins: list[Pin] = []
    gate: Gate | None = None

    @model_validator(mode="after")
    def _check_plan(self) -> Self:
        if not all(0 <= index < len(self.targets) for indexes in self.planned.values() for index in indexes):
            raise ValueError("planned names a target that the run lacks")
        if sum(map(len, self.planned.values())) > 1_000_000:
            raise ValueError("planned holds more than a million cells")
        return self


class Run(RunHeader):
    cells: list[Cell] = []


class CellChange(Record):
    model: str
    target: str
    kinds: list[Kind]


class Changes(Record):
    previous_run: str | None = None
    new: list[CellChange] = []
    fixed: list[CellChange] = []
    not_seen_again: list[CellChange] = []
    """Findings that went when the tolerance, the inputs or the baseline changed. That is no fix."""
    still_failing: list[CellChange] = []
    known: list[CellChange] = []
    """Findings that the matrix marks as known."""
    known_now_passing: list[CellChange] = []
    arrivals: list[str] = []


class Seen(Record):
    models: int
    compared: int
    samples: int
    probes: int = 0
    truth_known: int = 0
    """For so many models."""


class Answer(Record):
    """Can we move to this target?"""

    target: str
    answer: Literal["yes", "no", "unknown", "baseline", "skipped"]
    reasons: list[Reason] = []
    caveats: list[Reason] = []
    fixes: list[str] = []
    """The models on which the baseline is wrong and this target is right."""
    is_baseline: bool = False
    evidence: Seen


class Report(Run):
    """An onnx-matrix report: one run, set against the runs before it."""

    answers: list[Answer] = []
    changes: Changes = Changes()
    exit_code: int = 0
