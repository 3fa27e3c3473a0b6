"""The record of one model on one target, and its parts."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from onnx_matrix_schemas.secrets import redact

EXPECTED, ITSELF, LABELS, REFEREE = "expected", "itself", "labels", "referee"
"""What outputs can be compared with, besides another target."""
ERROR_EDGES = (0, *(10.0**power for power in range(-7, 3)))

Status = Literal[
    "ok",
    "load_error",
    "run_error",
    "crashed",
    "timeout",
    "out_of_memory",
    "fallback",
    "bad_input",
    "env_error",
    "skipped",
    "missing",
]
Kind = Literal["broken", "mismatch", "slower", "leaks", "heavier", "fragile"]
Verdict = Literal["pass", Kind, "skipped", "incomplete", "unknown"]
AccuracyVerdict = Literal["match", "mismatch", "unchecked"]
SpeedVerdict = Literal["slower", "faster", "same", "inconclusive", "baseline"]
StatusCause = Literal[
    "did_not_start", "other_device", "no_node", "inner_fallback", "partial_offload", "placement_unproven"
]
OutputCause = Literal[
    "structure",
    "not_finite",
    "values",
    "cosine",
    "top_k",
    "no_reference",
    "random",
    "unsteady_reference",
    "all_nan",
    "empty",
    "open",
    "wrong_baseline",
    "unnamed",
]
AccuracyCause = Literal[
    OutputCause, "unrepeatable", "changed_later", "rounding", "sensitive", "agreement", "unmeasured", "labels"
]
Excuse = Literal[
    "baseline",
    "no_reference",
    "random",
    "unsteady_reference",
    "all_nan",
    "empty",
    "sensitive",
    "wrong_baseline",
    "unnamed",
]
"""The rules by which an output that was computed is not compared."""
Rightness = Literal["right", "wrong"]
NoTruth = Literal["off", "too_large", "cannot_run", "stands_alone", "open", "noisy", "random", "labels"]
"""Why the referee could not say."""
SpeedCause = Literal["few_blocks", "noise", "near_margin", "simulated"]
Aspect = Literal["load", "first_call", "memory", "growth", "address_space", "cpu_time", "idle_cpu"]
Origin = Literal["generated", "given", "recorded"]
# Run ids become file names, and may come from another host.
RunId = Annotated[str, Field(pattern=r"^[0-9A-Za-z][0-9A-Za-z_-]{0,63}$")]
FeedFile = Annotated[str, Field(pattern=r"^feeds/[0-9a-f]{20}\.msgpack$")]
Prose = Annotated[str, PlainSerializer(redact, return_type=str)]
"""Free text, from whatever source."""
Moment = Annotated[float, Field(ge=0, le=2**35)]
Ratio = Annotated[float, Field(ge=1e-12, le=1e12)]
Duration = Annotated[float, Field(ge=0, le=1e15)]
Change = Annotated[float, Field(ge=-1e15, le=1e15)]


class Record(BaseModel):
    # Unknown fields are kept, so that results written by a later release pass through a merge whole.
    model_config = ConfigDict(extra="allow", defer_build=True, protected_namespaces=(), ser_json_bytes="base64")


class Remark(Record):
    """A fact for the reader. The reports have the words for each kind."""

    kind: str
    details: list[Prose] = []

    @classmethod
    def of(cls, kind: str, *details: object) -> Remark:
        return cls(kind=kind, details=[*map(str, details)])


class Host(Record):
    id: str
    name: str
    platform: str
    processor: str
    cores: int
    memory_mb: int


class InputInfo(Record):
    name: str
    dtype: str
    shape: list[int] | None
    source: Prose


class ModelInfo(Record):
    source: Prose
    path: Prose
    sha256: str
    inputs_sha256: str
    expected_sha256: str | None = None
    tolerance_sha256: str | None = None
    against_sha256: str | None = None
    before_sha256: str | None = None
    """In a gate: of the file as it was, which the baseline ran."""
    precision: str = "fp32"
    original: str | None = None
    dims: dict[str, int] = {}
    inputs: list[InputInfo] = []


class WorstElement(Record):
    index: list[int]
    place: Prose | None = None
    """In an application's output: the line, the key or the array."""
    actual: Prose
    reference: Prose


class Difference(Record):
    aspect: str
    """kind, type, shape, length or keys."""
    actual: Prose
    reference: Prose


class OutputAccuracy(Record):
    name: str
    verdict: AccuracyVerdict
    cause: OutputCause | None = None
    reason: Prose | None = None
    against: str | None = None
    call: int | None = None
    difference: Difference | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    rms_error: float | None = None
    noise: float | None = None
    """The root mean square by which the reference moves when only its rounding changes."""
    magnitude: float | None = None
    """The root mean square of the output itself, where it differs by rounding."""
    truth: Rightness | None = None
    fixed: bool = False
    """The baseline's is wrong, and this is right."""
    by_rounding: bool = False
    """It differs from the baseline's, and both are within the noise of the truth."""
    as_on_baseline: bool = False
    """It is wrong, and the baseline's has the same values."""
    cosine: float | None = None
    wrong: int | None = None
    size: int | None = None
    worst: WorstElement | None = None
    error_counts: list[int] = []
    """For a mismatch: how many values are off by nothing, and from each of ERROR_EDGES to the next."""
    tolerance: dict[str, float] = {}


class Agreed(Record):
    """A measure of the task over all samples. Without a bound it is only reported."""

    metric: Literal["cosine", "neighbours", "label", "accuracy", "tokens"]
    value: float | None = None
    baseline_value: float | None = None
    at_least: float | None = None
    most_drop: float | None = None
    k: int | None = None
    output: str | None = None
    count: int = 0


class Seconder(Record):
    """What was run besides the matrix's targets, and agreed with the reference."""

    target: str
    settings: dict[str, object] = {}


class Accuracy(Record):
    verdict: AccuracyVerdict
    cause: AccuracyCause | None = None
    reference: str | None = None
    reason: Prose | None = None
    truth: Rightness | None = None
    no_truth: NoTruth | None = None
    seconded_by: Seconder | None = None
    deterministic: bool = True
    draws_random: bool = False
    sensitive_to: list[str] = []
    noise_source: Literal["unoptimised", "nudged"] | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    cosine: float | None = None
    agreement: Agreed | None = None
    suggested: Agreed | None = None
    """An agreement that a change by rounding would pass."""
    outputs: list[OutputAccuracy] = []


class SampleNote(Record):
    source: Prose
    reason: Prose | None = None
    max_abs_error: float | None = None
    message: Prose | None = None
    accuracy: Accuracy | None = None
    file: FeedFile | None = None
    """Its feeds, in the results folder."""


class Example(Record):
    """A call that shows a finding. Its file has the inputs and each side's outputs, for `orchestrate show`."""

    source: Prose
    file: FeedFile
    is_probe: bool = False
    fed: Prose | None = None
    gave: dict[str, Prose] = {}
    """Each side's label, or its first values. These two need show_data."""


class WorkloadInfo(Record):
    origin: Origin
    samples: int = 1
    calls: int = 1
    compared: int = 0
    failed: int = 0
    rejected: int = 0
    worst: list[SampleNote] = []
    first_rejected: list[SampleNote] = []
    error_counts: list[int] = []
    """The samples by their largest error, counted as an output's values are. A last count is of new NaNs."""


class Counts(Record):
    """How each planned item ended."""

    matched: int = 0
    differed: int = 0
    failed: int = 0
    rejected: int = 0
    """The baseline refuses it, in a fresh process too."""
    excused: dict[Excuse, int] = {}
    not_run: int = 0

    @property
    def total(self) -> int:
        return self.matched + self.differed + self.failed + self.rejected + sum(self.excused.values()) + self.not_run


class OutputCounts(Counts):
    against: list[str] = []
    """What it was compared with."""


class LedgerTotals(Record):
    """What became of all that was planned for a cell."""

    planned: int
    samples: Counts
    outputs: dict[str, OutputCounts] = {}
    """Each counts the samples."""
    probes: Counts = Counts()
    unconfirmed: int = 0
    """Differences and failures on ordinary inputs that were seen, and not again in several fresh processes."""
    stand_in_for: str | None = None
    """The baseline, if it did not run this model."""
    baseline_is_broken: bool = False
    """It was tried, and failed."""
    inputs_unreached: bool = False
    """No generated input ever moved an output."""
    right: int = 0
    wrong: int = 0
    """These two count the samples whose truth was known."""
    unlike_baseline: int = 0
    """The samples and probes with a mismatch, and the samples with a failure, that the baseline does not share."""
    rounding: dict[str, float] = {}
    """For each output that differs by rounding alone, the largest root mean square of that."""
    same_draws: bool = False
    """Outputs were compared on a copy of the model, in which random operators give every target the same draws."""


class ProbeFinding(Record):
    """As a fresh process showed it, if one did."""

    status: Status = "ok"
    message: Prose | None = None
    signal: str | None = None
    accuracy: Accuracy | None = None
    reason: Prose | None = None
    calls: int = 1
    threads: int | None = None
    """Set where it takes so many to show it."""
    from_bytes: bool = False
    """It shows only where the model is loaded from its bytes."""
    file: FeedFile


class ProbeResult(Record):
    name: str
    extreme: bool = False
    verdict: Literal["match", "mismatch", "broken", "fragile", "unchecked", "unconfirmed"]
    finding: ProbeFinding | None = None


class Divergence(Record):
    source: Prose
    position: int
    """Of the first generated token that differs, from 1."""
    token: int | None = None
    baseline_token: int | None = None
    """These two need show_data."""
    margin: float
    """How far the baseline's logit for its own token is above that for this one."""
    near_tie: bool
    """With the baseline's tokens fed in, the logits agree within the tolerance."""


class Continuation(Record):
    source: Prose
    tokens: list[int]


class Generation(Record):
    prompts: int
    differing: int = 0
    first_token_ms: Duration | None = None
    tokens_per_s: float | None = None
    divergences: list[Divergence] = []
    continuations: list[Continuation] = []


class Comparison(Record):
    verdict: SpeedVerdict | None = None
    ratio: Ratio | None = None
    interval: tuple[Ratio, Ratio] | None = None
    confidence: float | None = None
    cause: SpeedCause | None = None
    reason: Prose | None = None
    spread: float | None = None
    """The standard deviation of a block's log ratio."""
    budget_spent: bool = False
    margin: float | None = None
    """The smallest change that counted, as a fraction."""


class Block(Record):
    """One fresh process: its warm-up, and the inferences of each of its turns."""

    load_ms: Duration
    peak_memory_mb: Duration | None
    warmup_ms: list[Duration]
    turns_ms: list[list[Duration]]
    walls_ms: list[Duration] = []
    """With several callers: how long each turn took as a whole."""
    reserved_mb: Duration | None = None
    """The address space that the model took and never touched."""
    cpu_ms: Duration | None = None
    """For each call, on all threads."""
    idle_cpu_ms: Duration | None = None
    """What its threads burn after a call, while they wait for the next."""


class LargeSize(Comparison):
    """A call at the default size was too short to show a slowdown, so this one was timed too."""

    size: Prose
    p50_ms: Duration
    baseline_p50_ms: Duration
    file: FeedFile | None = None


class Latency(Comparison):
    baseline: str | None = None
    p50_ms: Duration
    p90_ms: Duration
    p99_ms: Duration
    unsupported_percentiles: list[str] = []
    throughput_per_s: float
    load_ms: Duration
    first_ms: Duration
    peak_memory_mb: Duration | None = None
    load: Comparison | None = None
    first_call: Comparison | None = None
    memory: Comparison | None = None
    cpu_time: Comparison | None = None
    """Of a call, or of an application's whole run."""
    address_space: Comparison | None = None
    idle_cpu: Comparison | None = None
    large: LargeSize | None = None
    cpu_percent: float | None = None
    gpu_percent: float | None = None
    gpu_memory_mb: float | None = None
    samples: int
    blocks: list[Block] = []


class Weight(Record):
    """One way in which a target is heavier: in milliseconds, in megabytes, or for growth in kilobytes a call."""

    aspect: Aspect
    value: Duration
    baseline_value: Duration | None = None
    ratio: Ratio | None = None
    interval: tuple[Ratio, Ratio] | None = None
    file: FeedFile | None = None


class Served(Comparison):
    """With so many callers on one session. The ratio is of the time that the same requests take."""

    callers: int
    throughput_per_s: float | None = None
    p50_ms: Duration | None = None
    p99_ms: Duration | None = None
    requests: int = 0


class Serving(Record):
    requests: int
    """Those that memory was watched over."""
    growth_kb_per_call: float | None = None
    callers: list[Served] = []


class OperatorTime(Record):
    op: str
    node: str | None = None
    ms: Duration
    baseline_ms: Duration | None = None
    delta_ms: Change | None = None
    share: Change | None = None
    explains: Change | None = None
    """Its part of the change in the time of an inference."""
    significant: bool | None = None
    noise_ms: Duration | None = None
    """How far noise alone could have moved delta_ms."""
    calls: float = 0
    kernels: list[str] = []
    model_nodes: list[str] = []


class Event(Record):
    category: str
    name: str
    op: str
    provider: str
    process: int
    thread: int
    start_us: Change
    duration_us: Duration


class Profile(Record):
    runs: int
    launch_times: bool = False
    """The times are those to launch each kernel on a GPU, not to run it."""
    accelerator_us: float | None = None
    change_ms: Change | None = None
    """In an inference, as it was timed without a profiler."""
    rest_ms: Change | None = None
    """What is left of that beside the operators that changed by more than noise."""
    nodes: list[OperatorTime] = []
    events: list[Event] = []


class Placement(Record):
    provider: str
    nodes: int | None = None
    partitions: int | None = None


class Mask(Record):
    """Places where the baseline's own runs differ from each other."""

    part: Prose
    kind: Literal["time", "memory", "path", "number", "text", "line", "order", "whole"]
    count: int = 1
    first: Prose | None = None
    """Where the first of them is."""


class Tests(Record):
    """Of a test suite, by each test's id."""

    passed: int = 0
    newly_failing: dict[Prose, Prose] = {}
    """Each with its error."""
    no_longer_run: list[Prose] = []
    fixed: list[Prose] = []
    failing: list[Prose] = []
    """On the baseline too."""
    flaky: list[Prose] = []
    skipped: list[Prose] = []
    """Or expected to fail. None passes on the baseline."""


class AppInfo(Record):
    command: list[Prose]
    runs: int = 0
    exit_code: int | None = None
    masked: list[Mask] = []
    tests: Tests | None = None
    new_warnings: list[Prose] = []
    criteria: str = ""
    """A hash of the limits and patterns that it was judged by."""


class Cell(Record):
    model_config = ConfigDict(frozen=True)

    model: str
    target: str
    label: str | None = None
    runtime: str
    version: str
    device: str
    provider: str | None = None
    processor: str = "native"
    emulated: bool = False
    """It is then never timed."""
    app: AppInfo | None = None
    """Set where the row is an application."""
    status: Status
    cause: StatusCause | None = None
    message: Prose | None = None
    problem: Remark | None = None
    """What a report adds to the runtime's own message."""
    verdict: Verdict = "incomplete"
    kinds: list[Kind] = []
    symptoms: dict[Kind, list[str]] = {}
    """Hashes of what went wrong, by which a finding is known again."""
    ledger: LedgerTotals | None = None
    workload: WorkloadInfo | None = None
    generation: Generation | None = None
    accuracy: Accuracy | None = None
    probes: list[ProbeResult] = []
    examples: list[Example] = []
    latency: Latency | None = None
    heavier: list[Weight] = []
    serving: Serving | None = None
    operators: list[OperatorTime] | None = None
    profile: Profile | None = None
    against_original: Accuracy | None = None
    baseline: str | None = None
    stands_in: bool = False
    """It is its own baseline only because the matrix's could not run this model."""
    stage: str | None = None
    signal: str | None = None
    log: Prose | None = None
    remarks: list[Remark] = []
    notes: list[Prose] = []
    """The remarks, in words."""
    device_used: str | None = None
    simulated: bool = False
    placement: list[Placement] | None = None
    compute_precision: str | None = None
    lower_precision: bool = False
    """The device computed below float32, and the default tolerance followed."""
    device_unproven: bool = False
    unknown_optimizers: list[str] = []
    known: Prose | None = None
    known_kinds: list[Literal[Kind, "unknown"]] = []
    settings: dict[str, object] = {}
    python: str | None = None
    packages: dict[str, str] = {}
    model_info: ModelInfo | None = None
    host: Host | None = None
    fingerprint: dict[str, str] = {}
    """A hash of each thing that decided it. The cell holds for as long as they stay."""
    run: RunId | None = None
    finished: Moment | None = None
