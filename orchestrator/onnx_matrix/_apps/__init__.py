"""Runs whole applications, each in a copy of its project, on each target."""
