"""Limits, each well above real use. docs/matrix.md lists them."""

MATRIX_BYTES = 4 * 1024**2
CELLS = 100_000
INPUT_BYTES = 1024**3
LOG_BYTES = 8 * 1024
MESSAGE_CHARACTERS = 4000
TRACE_BYTES = 512 * 1024**2
RESULT_FILE_BYTES = 1024**3
