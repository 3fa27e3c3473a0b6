"""The text for a runtime's issue tracker that goes with a reproduction."""

from __future__ import annotations

from onnx_matrix._reports import explanations
from onnx_matrix_schemas.cells import Host
from onnx_matrix_schemas.results import Explanation, TargetInfo

_SYMPTOMS = {
    "broken": "fails",
    "mismatch": "gives other results",
    "slower": "is slower",
    "heavier": "is heavier",
    "fragile": "goes wrong on extreme inputs",
}


def bug_report(found: Explanation, bad: TargetInfo, good: TargetInfo | None, observed: str | float, host: Host) -> str:
    """``observed`` is what went wrong, or for a slowdown its ratio."""
    observed = observed if isinstance(observed, str) else f"{observed:.2f} times as long as on the good release"
    facts = [
        f"- {name}: {text}"
        for name, text in explanations.lines(found)
        if name not in ("Reproduction", "Advice", "Shown by")
    ]
    since = found.first_bad or bad.version
    passing = f"It passes with `requirements-good.txt` ({good.version})." if good else "No good release is known."
    return "\n".join(
        [
            f"# {found.operator or 'A model'} {_SYMPTOMS[found.kind]} in {bad.runtime} {since}\n",
            "## What happens\n",
            *(f"    {line}" for line in observed.splitlines()),
            "\n## To reproduce\n",
            f"With the attached files, on Python {bad.python}:\n",
            "    pip install -r requirements.txt\n    python reproduce.py\n",
            f"It fails on {bad.version}. {passing}\n",
            "## What is known\n",
            *facts,
            f"- Seen on: {host.platform}, {host.processor}, device {bad.device}\n",
        ]
    )
