"""Searches runtime settings for the fastest correct way to run a model."""
