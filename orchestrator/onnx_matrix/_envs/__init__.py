"""Resolves, builds and starts the isolated environments."""
