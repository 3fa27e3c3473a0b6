"""From a matrix file to targets and models."""
