"""The shape of matrix.toml. Rules that depend on a runtime are in the parent's planner."""

from __future__ import annotations

import re
import shlex
from typing import Annotated, Any, Literal, Self, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StringConstraints,
    model_validator,
)

Scalar = bool | int | float | str
ALIASES = {"ort": "onnxruntime", "ov": "openvino", "winml": "windowsml", "dml": "directml", "trt": "tensorrt"}
_PRECISION_ALIASES = {"float32": "fp32", "f32": "fp32", "float16": "fp16", "f16": "fp16"}
ProcessorName = Literal["native", "nehalem", "haswell", "cortex-a72", "neoverse-n1", "neoverse-v1", "arm-max"]
_PROCESSOR_ALIASES = {"sse4": "nehalem", "avx2": "haswell", "raspberry-pi-4": "cortex-a72"}
_PROCESSOR_ALIASES |= {"graviton2": "neoverse-n1", "graviton3": "neoverse-v1"}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _switched(value: Any) -> Any:
    return {} if value is True else None if value is False else value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _runtime_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = re.sub(r"[\s_-]", "", value.lower())
    return ALIASES.get(name, name)


def _provider_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = value.strip().lower().removesuffix("executionprovider")
    return ALIASES.get(name, name)


def _metric_name(value: Any) -> Any:
    return "neighbours" if _word(value) == "neighbors" else _word(value)


def _precision_name(value: Any) -> Any:
    return _PRECISION_ALIASES.get(_word(value), _word(value)) if isinstance(value, str) else value


def _processor_name(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    plain = {re.sub(r"[\s_.-]", "", name): name for name in (*get_args(ProcessorName), *_PROCESSOR_ALIASES)}
    name = plain.get(re.sub(r"[\s_.-]", "", value.lower()), value)
    return _PROCESSOR_ALIASES.get(name, name)


def _quoted(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError(f"put the version in quotes: unquoted, 1.20 is the number 1.2 (this one reads as {value})")
    return value


def _version_spec(text: str) -> str:
    spec = re.sub(r"(?<![a-z])v(?=\d)", "", "".join(text.lower().split()))
    if spec in ("latest", "pre"):
        return spec
    spec = re.sub(r"^(?:==)?(\d+(?:\.\d+)?)\.[*x]$", r"\1", spec)
    try:
        return str(Version(spec)) if spec[:1].isdigit() or not spec else str(SpecifierSet(spec))
    except (InvalidVersion, InvalidSpecifier):
        raise ValueError(
            f'"{text}" is not a version; write "1.24", "1.24.4", "latest", "pre" or ">=1.20,<1.28"'
        ) from None


def _flattened(value: Any) -> Any:
    """TOML reads the unquoted key session.x as a nested table; runtimes want the dotted name."""
    if not isinstance(value, dict):
        return value
    flat = {}
    for key, item in value.items():
        if isinstance(item, dict):
            flat.update({f"{key}.{inner}": leaf for inner, leaf in _flattened(item).items()})
        else:
            flat[key] = item
    return flat


def _words(value: Any) -> Any:
    """A command may be written as one line. No shell reads it."""
    if not isinstance(value, str):
        return value
    words = shlex.split(value.replace("\\", "\\\\"))
    if {"|", "&&", "||", ";", ">", ">>", "<"} & {*words}:
        raise ValueError('no shell reads this; write ["sh", "-c", "..."] for pipes and lists')
    return words


def _pattern(text: str) -> str:
    try:
        if re.compile(text).fullmatch(""):
            raise ValueError(f"{text} matches where there is no text; write a pattern for what may differ")
    except re.error as error:
        raise ValueError(f"{text} is not a regular expression ({error}); put \\ before brackets and dots") from None
    return text


def _separator(value: Any) -> Any:
    named = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    return named.get(value.lower(), value) if isinstance(value, str) else value


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f'there is no encoding "{name}"; write one such as "utf-8" or "cp1251"') from None
    return name


def _ordered(bounds: list[float]) -> list[float]:
    if not bounds[0] <= bounds[1]:
        raise ValueError("write the range as [lowest, highest]")
    return bounds


Listed = BeforeValidator(_listed)
Word = BeforeValidator(_word)
Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Argument = Annotated[str, StringConstraints(strip_whitespace=False, pattern=r"^[^\x00]*$")]
Count = Annotated[StrictInt, Field(ge=1, le=1024)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400, strict=True)]
Milliseconds = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Size = Annotated[StrictInt, Field(ge=0)]
Options = Annotated[dict[str, Scalar | list[str]], BeforeValidator(_flattened)]
Finding = Annotated[Literal["broken", "mismatch", "slower", "leaks", "heavier", "fragile", "unknown"], Word]
Device = Annotated[Literal["cpu", "gpu", "npu", "auto"], Word]
Precision = Annotated[Literal["fp32", "fp16", "int8"], BeforeValidator(_precision_name)]
Processor = Annotated[ProcessorName, BeforeValidator(_processor_name)]
VersionSpec = Annotated[str, BeforeValidator(_quoted), AfterValidator(_version_spec)]
Range = Annotated[list[int | float], Field(min_length=2, max_length=2), AfterValidator(_ordered)]


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, use_attribute_docstrings=True, defer_build=True
    )


class Serve(Table):
    callers: Annotated[list[Annotated[StrictInt, Field(ge=1, le=256)]], Listed, Field(min_length=1, max_length=16)] = [
        1,
        4,
    ]
    """Each number of threads that call one session at once."""
    requests: Annotated[StrictInt, Field(ge=100, le=10_000_000)] = 2000
    """How many to watch memory over."""


class Measure(Table):
    latency: bool = True
    """False: only load, run and compare."""
    profile: bool | None = None
    """Per-operator times. By default, where they are cheap to take or there is a slowdown to explain."""
    serve: Annotated[Serve | None, BeforeValidator(_switched)] = None
    """Many requests, from concurrent callers. Off unless given."""
    probe: bool = True
    """After the ordinary check, try other sizes, edge values, threads and sequences of calls."""
    referee: bool | Seconds = True
    """Check outputs against independent witnesses. A number is the seconds that it may take for each model."""
    threads: Count = 1
    """Threads for one inference, the same for every runtime."""
    margin: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The smallest change in latency that matters, as a fraction."""
    margin_ms: Milliseconds = 0.02
    """And in milliseconds a call. A change must pass both."""
    timeout: Seconds = 120
    """Seconds for one load or one inference."""
    preset: Annotated[Literal["quick", "default", "rigorous"], Word] = "default"
    """How much evidence to gather."""
    budget: Seconds | None = None
    """Seconds of timing for each model."""
    warmup: Annotated[StrictInt, Field(ge=0, le=1_000_000)] | None = None
    """A fixed number of warm-up inferences in each block."""
    iterations: Annotated[StrictInt, Field(ge=1, le=1_000_000)] | None = None
    """A fixed number of timed inferences in each block."""
    memory_limit_mb: Annotated[float, Field(gt=0)] | None = None
    """A runner that uses more is stopped and reported as out_of_memory."""
    seed: Size = 0
    """Seeds generated inputs and the order of turns."""


class Runtime(Table):
    name: Annotated[str, BeforeValidator(_runtime_name)]
    """onnxruntime, openvino, windowsml, or a plug-in's."""
    versions: Annotated[list[VersionSpec], Listed, Field(min_length=1)] | None = None
    """"1.24" (its newest patch), "1.24.4", "latest" (the default), "pre" or a range (each release in it)."""
    devices: Annotated[list[Device], Listed, Field(min_length=1)] | None = None
    """Default: cpu, or the provider's usual device."""
    processors: Annotated[list[Processor], Listed, Field(min_length=1)] = ["native"]
    """Where this host is not that processor, qemu-user emulates it."""
    sysroot: Text | None = None
    """A folder with the libraries and the Python of the other architecture. Default: one is fetched."""
    provider: Annotated[str, BeforeValidator(_provider_name), Field(pattern=r"^[a-z][a-z0-9_]*$")] | None = None
    """An ONNX Runtime execution provider."""
    packages: Annotated[list[Text], Listed] = []
    """More requirements, or local wheels."""
    custom_ops: Annotated[list[Text], Listed] = []
    """Libraries of operators: each a module with get_library_path(), or a library's path."""
    label: Annotated[str, Field(min_length=1, max_length=60)] | None = None
    """Tells apart entries that would share an id."""
    python: Annotated[str, BeforeValidator(_quoted), Field(pattern=r"^3\.[1-9]\d(\.\d+)?$")] | None = None
    """The environment's Python, 3.10 or later. Default: one that has wheels for the release."""
    interpreter: Text | None = None
    """Your own Python, with the runtime already installed."""
    threads: Count | None = None
    """Overrides measure.threads for this entry."""
    session_options: Options = {}
    """ONNX Runtime session options and dotted configuration entries."""
    provider_options: Options = {}
    """Options of the execution provider."""
    properties: Options = {}
    """OpenVINO properties, or a plug-in's own settings."""
    compute_precision: Annotated[Literal["model", "default"], Word] | None = None
    """The model's own precision, on each device that has it, or the device's default."""
    require_device: bool = False
    """An absent device makes the run incomplete instead of skipped."""
    allow_partial: bool = True
    """False: a model that runs partly on the CPU provider is a fallback."""
    allow_download: bool = False
    """windowsml may download a provider from its catalog."""


class Limits(Table):
    rtol: Annotated[float, Field(ge=0)] | None = None
    atol: Annotated[float, Field(ge=0)] | None = None
    cosine: Annotated[float, Field(gt=0, le=1)] | None = None
    """The lowest cosine similarity that passes."""
    top_k: Annotated[StrictInt, Field(ge=1)] | None = None
    """The k largest entries along the last axis must be the same ones."""


class Tolerance(Limits):
    outputs: dict[str, Limits] = {}
    """Limits for single outputs, by name."""


class Agreement(Table):
    metric: Annotated[Literal["cosine", "neighbours", "label", "accuracy", "tokens"], BeforeValidator(_metric_name)]
    at_least: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The lowest value that passes."""
    most_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    """For accuracy: the largest fall from the baseline's that passes."""
    k: Annotated[StrictInt, Field(ge=1, le=1000)] = 10
    """For neighbours: how many of each sample's."""
    output: Text | None = None
    """The output to measure, where the choice is not plain."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.most_drop is not None and self.metric != "accuracy":
            raise ValueError("most_drop is for the metric accuracy; use at_least")
        if "k" in self.model_fields_set and self.metric != "neighbours":
            raise ValueError("k is for the metric neighbours; remove it")
        if self.most_drop == 1 or (self.at_least is not None and self.at_least <= -(self.metric == "cosine")):
            raise ValueError("every result would pass this bound; give one that a wrong result fails")
        if self.at_least is None and self.most_drop is None:
            raise ValueError(
                f"give a bound, such as {'most_drop = 0.01' if self.metric == 'accuracy' else 'at_least = 0.95'}"
            )
        return self


class Generate(Table):
    tokens: Annotated[StrictInt, Field(ge=1, le=4096)] = 32
    """How many to decode after each prompt."""


class Model(Table):
    path: Text
    """An .onnx or .ort file, a glob, a folder, hf://OWNER/REPO/FILE or builtin:NAME."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    dims: dict[str, Annotated[list[Size], Listed, Field(min_length=1)]] = {}
    """Sizes of free dimensions. A list sweeps the dimension."""
    shapes: dict[str, list[Size]] = {}
    """Whole shapes of single inputs, for dimensions that have no name."""
    inputs: Text | None = None
    """An .npz or .npy file, or a test_data_set_N folder."""
    samples: Text | None = None
    """Many inputs: a table, lines of text, a folder or glob of .npz files or data sets, or "loader.py:function"."""
    separator: Annotated[Argument, BeforeValidator(_separator), Field(pattern=r'^[^"\r\n]$')] | None = None
    """The character between a table's cells. Default: the one that parts its lines evenly."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark. Default: the one that its numbers show."""
    header: StrictBool | Annotated[StrictInt, Field(ge=1)] | None = None
    """Whether a table starts with its columns' names, or the line that they are on."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Of samples as text. Default: UTF-8, UTF-16 or Windows-1252."""
    columns: Annotated[list[Text], Listed] = []
    """The columns to feed, in order. With header = false, the names of all of them."""
    sheet: Text | None = None
    """The sheet of a workbook that has several."""
    loader_python: Text | None = None
    """The venv or the Python that runs a loader. Default: this tool's."""
    tokenizer: Text | None = None
    """For text: a tokenizer.json, or hf://OWNER/REPO/tokenizer.json."""
    labels: Text | None = None
    """The column or key of the samples that holds the true answers."""
    agreement: Agreement | None = None
    """A measure of the task. For its output, it replaces the test by element."""
    feedback: Annotated[dict[str, Text], BeforeValidator(_flattened)] = {}
    """Each input that takes an output of the call before. A * stands for the same text on both sides."""
    generate: Generate | None = None
    """Greedy decoding from each sample."""
    against: Text | None = None
    """Another file of this model to compare with, on the same target."""
    session_options: Options = {}
    """This model's own, over those of each runtime entry that takes them."""
    properties: Options = {}
    """This model's own, over those of each runtime entry that takes them."""
    expected: Text | None = None
    """An .npz file with the right outputs."""
    values: dict[str, object] = {}
    """The value of single inputs: one number or string to fill with, or a nested list."""
    ranges: dict[str, Range] = {}
    """[lowest, highest] for single generated inputs, both included."""
    tolerance: Tolerance | None = None
    margin_ms: Milliseconds | None = None
    """Overrides measure.margin_ms for this model."""
    not_tested: Text | None = None
    """Why this model cannot be run here. It stays in every report, as unknown."""
    precisions: Annotated[list[Precision], Listed, Field(min_length=1)] = ["fp32"]
    """fp32 is the file as it is; fp16 and int8 are derived from it."""
    keep_fp32: Annotated[list[Text], Listed] = []
    """Operator types or node names that conversion leaves alone."""


class AppTolerance(Table):
    rtol: Annotated[float, Field(ge=0)] | None = None
    atol: Annotated[float, Field(ge=0)] | None = None


class App(Table):
    command: Annotated[list[Argument], BeforeValidator(_words), Field(min_length=1)]
    """Run in the matrix's folder. The program is found in the target's venv."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    requirements: Text | None = None
    """Default: the project's own lock or pins."""
    outputs: Annotated[list[Text], Listed] = []
    """Files that it writes, or globs. They are compared, as are the exit code and stdout."""
    ignore: Annotated[list[Annotated[Argument, AfterValidator(_pattern)]], Listed] = []
    """Regular expressions for text that may differ."""
    tolerance: AppTolerance | None = None
    """For the numbers in all of those."""
    timeout: Seconds | None = None
    """Seconds for one run. Default: measure.timeout if that is given, or else 900."""
    leave_out: Annotated[list[Text], Listed] = []
    """Files and folders that it does not need, so that they are not copied. * and ? are wildcards."""


class Known(Table):
    model: Text = "*"
    """A model's or an application's name; * and ? are wildcards."""
    target: Text = "*"
    """A target's id, its start, a label or a wildcard."""
    verdict: Finding | None = None
    """Default: any finding, and an answer that is unknown."""
    reason: Text


class Tune(Table):
    budget: Seconds = 120
    """Seconds of search for each model and target."""
    threads: Annotated[list[Count], Listed, Field(min_length=1)] | None = None
    """Thread counts to try."""
    session_options: Annotated[dict[str, Annotated[list[Scalar], Listed]], BeforeValidator(_flattened)] = {}
    """Values to try for each session option."""
    provider_options: Annotated[dict[str, Annotated[list[Scalar], Listed]], BeforeValidator(_flattened)] = {}
    """Values to try for each provider option."""
    properties: dict[str, Annotated[list[Scalar], Listed]] = {}
    """Values to try for each OpenVINO property."""
    only_listed: bool = False
    """True: search only the settings listed here."""


class Gate(Table):
    ignore: Annotated[list[Text], Listed] = []
    """Files and submodules, from the repository's root, whose changes need no test. * and ? are wildcards."""


class Matrix(Table):
    """An onnx-matrix run matrix."""

    fail_on: Annotated[list[Finding], Listed] = ["broken", "mismatch", "slower", "leaks"]
    """The findings that make the exit code 1. With "unknown", such an answer gives 1 in place of 3."""
    show_data: bool = False
    """Reports may quote the text of samples and of string outputs."""
    baseline: Annotated[Text, BeforeValidator(_quoted)] | None = None
    """A target's id, its start, or a label. Default: the first target with the same device."""
    measure: Measure = Measure()
    runtime: Annotated[list[Runtime], Listed] = []
    """With an application, the default is the runtime that the project pins."""
    model: Annotated[list[Model], Listed] = []
    app: Annotated[list[App], Listed] = []
    known: Annotated[list[Known], Listed] = []
    tune: Tune = Tune()
    gate: Gate = Gate()
