"""Judges a change of pins, settings or model files against a git revision."""
