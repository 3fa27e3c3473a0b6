"""The text for a runtime's issue tracker that goes with a reproduction."""

from __future__ import annotations

import re

from onnx_matrix._reports import explanations
from onnx_matrix._system.processors import NATIVE, PROCESSORS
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


def _on_its_processor(bad: TargetInfo) -> list[str]:
    if not (processor := PROCESSORS.get(bad.processor)):
        return []
    qemu = f"qemu-{processor.machine} -cpu {processor.qemu_cpu}"
    return [
        f"It needs {bad.processor}, on {processor.machine}. To emulate that, with a Python for it under ROOT:\n",
        f"    uv pip install --target site --python-version {bad.python} "
        f"--python-platform {processor.machine}-manylinux_2_34 -r requirements.txt",
        f"    PYTHONPATH=site {qemu} -L ROOT ROOT/usr/bin/python{bad.python} reproduce.py\n",
        *["qemu before 8.1 also needs that processor's /proc/cpuinfo in ROOT/proc.\n"] * bool(processor.features),
    ]


def bug_report(found: Explanation, bad: TargetInfo, good: TargetInfo | None, observed: str | float, host: Host) -> str:
    """``observed`` is what went wrong, or for a slowdown its ratio."""
    observed = observed if isinstance(observed, str) else f"{observed:.2f} times as long as on the good release"
    facts = [
        f"    {name}: {one_line(text)}"
        for name, text in explanations.lines(found)
        if name not in ("Reproduction", "Advice", "Shown by")
    ]
    emulated = f"{bad.processor} under qemu-user, and on no real chip. The host is " * bad.emulated
    where = f" on {bad.processor}" * (bad.processor != NATIVE)
    since = found.first_bad or bad.version
    passing = f"It passes with `requirements-good.txt` ({good.version})." if good else "No good release is known."
    return "\n".join(
        [
            f"# {_title(found)} {_SYMPTOMS[found.kind]} in {bad.runtime} {since}{where}\n",
            "## What happens\n",
            *(f"    {line}" for line in observed.splitlines()),
            "\n## To reproduce\n",
            f"With the attached files, on Python {bad.python}:\n",
            "    pip install -r requirements.txt\n    python reproduce.py\n",
            *_on_its_processor(bad),
            f"It fails on {bad.version}. {passing}\n",
            "## What is known\n",
            *facts,
            f"    Seen on: {emulated}{host.platform}, {host.processor}, device {bad.device}\n",
        ]
    )
