"""What went wrong in a finding, in a form that is the same wherever that fault shows."""

from __future__ import annotations

import re

from onnx_matrix._system.files import digest
from onnx_matrix._verdict.verdicts import kinds_of, shown_by_probes
from onnx_matrix_schemas.cells import Cell, Kind

# An error names the runtime's own source file and line, which move from release to release.
_PLACES = re.compile(r"\S*[/\\]\S*|\d+")


def symptoms_of(cell: Cell) -> dict[Kind, list[str]]:
    """Hashes of each wrong output, error or heavier aspect. A report's cell has them from before it was worded."""
    return cell.symptoms or {kind: sorted({digest(part)[:6] for part in _parts(cell, kind)}) for kind in kinds_of(cell)}


def _parts(cell: Cell, kind: Kind) -> list[str]:
    if kind == "heavier":
        return [weight.aspect for weight in cell.heavier]
    probed = [probe.finding for probe in shown_by_probes(cell, kind) if probe.finding]
    if kind == "broken":
        status, message = (cell.status, cell.message) if cell.status != "ok" else (probed[0].status, probed[0].message)
        return [f"{status} {' '.join(_PLACES.sub('', message or '').split())}"]
    accuracies = [cell.accuracy if kind == "mismatch" else None, *(found.accuracy for found in probed)]
    return [item.name for one in accuracies if one for item in one.outputs if item.verdict == "mismatch"]
