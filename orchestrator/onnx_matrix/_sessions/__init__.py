"""Runners and sessions, on demand."""
