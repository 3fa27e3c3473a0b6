"""Runs a plan: check, measure, profile, store."""
