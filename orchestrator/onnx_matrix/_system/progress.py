"""How long-running work tells its caller what it is doing."""

from __future__ import annotations


class Progress:
    """Silent by default. It is never called during a timed turn."""

    def status(self, text: str) -> None:
        """What is happening now; the next status replaces it."""

    def notice(self, text: str) -> None:
        """Something worth a line of its own."""
