"""Gathers the evidence on a model's outputs, and takes it to the judge."""
