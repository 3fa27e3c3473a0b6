"""Runs a plan on a Dask cluster."""
