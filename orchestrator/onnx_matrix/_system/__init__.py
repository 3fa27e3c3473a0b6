"""Processes, files, locks, the host and text."""
