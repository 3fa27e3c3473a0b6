"""Pure functions from evidence to findings. They start nothing, and make no sentences."""
