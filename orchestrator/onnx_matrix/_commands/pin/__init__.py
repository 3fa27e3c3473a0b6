"""Finds the newest release that suits every model."""
