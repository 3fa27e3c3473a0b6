"""Latency and profiles."""
