"""Readers for each runtime's profile, behind one event schema."""
