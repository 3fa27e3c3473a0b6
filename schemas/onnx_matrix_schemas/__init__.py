"""The matrix, result and wire formats. Not a public API: docs/ describes the formats themselves."""
