"""Which explanation holds for a finding: one made for another release, or on an earlier night, may."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from onnx_matrix._store.folder import ResultsFolder
from onnx_matrix._store.summary import line_of, row_of
from onnx_matrix._system.files import digest
from onnx_matrix._verdict.symptoms import symptoms_of
from onnx_matrix._verdict.verdicts import distinct_kinds
from onnx_matrix_schemas.cells import Cell, Kind
from onnx_matrix_schemas.results import Explanation, Run, Signature

_RUNS_SEARCHED = 20


def signature_of(cell: Cell, kind: Kind, run: Run) -> Signature:
    row = row_of(cell, run)
    line = [*line_of(cell), cell.settings]
    return Signature(
        version=cell.version,
        setup=digest([row.file, cell.fingerprint.get("files"), row.criteria[kind], line])[:12],
        symptom=" ".join(symptoms_of(cell).get(kind, [])),
    )


def explanation_for(cell: Cell, kind: Kind, run: Run, among: Iterable[Explanation] | None = None) -> Explanation | None:
    """``among`` are those of other runs. By default, the run's own."""
    candidates = run.findings if among is None else among
    alike = [found for found in candidates if (found.model, found.kind) == (cell.model, kind)]
    if among is None and (own := next((found for found in alike if found.target == cell.target), None)):
        return own
    now = signature_of(cell, kind, run) if alike else None
    return next((found for found in alike if now and _holds(found, now)), None)


def _holds(found: Explanation, now: Signature) -> bool:
    then = found.signature
    if then is None or then.setup != now.setup:
        return False
    if then.version == now.version:
        return then.symptom == now.symptom
    try:
        low, high = sorted((Version(then.version), Version(now.version)))
        is_mended_between = any(state == "good" and low <= Version(name) <= high for name, state in found.tried.items())
    except InvalidVersion:
        return False
    # A release may word the same error otherwise, and the search has compared those.
    is_same_error = found.kind == "broken" and found.tried.get(now.version) == "bad"
    is_shown_there = is_same_error or (bool(found.tried) and then.symptom == now.symptom)
    return is_shown_there and not (is_mended_between or found.is_fix)


def carry_explanations(run: Run, folder: ResultsFolder) -> None:
    """Gives a run those of earlier runs whose findings it still has."""
    findings = [(cell, kind) for cell in run.cells for kind in distinct_kinds(cell)]
    if run.gate or run.pins or not findings:
        return
    summaries = itertools.islice(folder.summaries(before=run.id), _RUNS_SEARCHED)
    targets, earlier = {target.target for target in run.targets}, list[Explanation]()
    for summary in summaries:
        # With another release in the matrix, the newest that suits every model may be another.
        stale = {"pin": None, "advice": None} if targets - {target.target for target in summary.targets} else {}
        earlier += [found.model_copy(update=stale) for found in summary.findings]
    for cell, kind in findings:
        if not explanation_for(cell, kind, run) and (found := explanation_for(cell, kind, run, earlier)):
            run.findings = [*run.findings, found.model_copy(update={"target": cell.target})]
