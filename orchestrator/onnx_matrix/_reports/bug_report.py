"""The text for a runtime's issue tracker that goes with a reproduction."""

from __future__ import annotations

import re

from onnx_matrix._reports import explanations
from onnx_matrix._system.text import one_line
from onnx_matrix_schemas.cells import Host
from onnx_matrix_schemas.results import Explanation, TargetInfo

_SYMPTOMS = {
    "broken": "fails",
    "mismatch": "gives other results",
    "slower": "is slower",
    "leaks": "leaks memory",
    "heavier": "is heavier",
    "fragile": "goes wrong on extreme inputs",
}


def _title(found: Explanation) -> str:
    """People read this file raw as well, so names are set as code, never escaped."""
    name = one_line(found.operator or "A model")
    return name if re.fullmatch(r"[A-Za-z0-9 +()]*", name) else "`{}`".format(name.replace("`", "'"))


def bug_report(found: Explanation, bad: TargetInfo, good: TargetInfo | None, observed: str | float, host: Host) -> str:
    """``observed`` is what went wrong, or for a slowdown its ratio."""
    observed = observed if isinstance(observed, str) else f"{observed:.2f} times as long as on the good release"
    facts = [
        f"    {name}: {one_line(text)}"
        for name, text in explanations.lines(found)
        if name not in ("Reproduction", "Advice", "Shown by")
    ]
    since = found.first_bad or bad.version
    passing = f"It passes with `requirements-good.txt` ({good.version})." if good else "No good release is known."
    return "\n".join(
        [
            f"# {_title(found)} {_SYMPTOMS[found.kind]} in {bad.runtime} {since}\n",
            "## What happens\n",
            *(f"    {line}" for line in observed.splitlines()),
            "\n## To reproduce\n",
            f"With the attached files, on Python {bad.python}:\n",
            "    pip install -r requirements.txt\n    python reproduce.py\n",
            f"It fails on {bad.version}. {passing}\n",
            "## What is known\n",
            *facts,
            f"    Seen on: {host.platform}, {host.processor}, device {bad.device}\n",
        ]
    )
