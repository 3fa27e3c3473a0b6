"""Fetches and reads model files."""
