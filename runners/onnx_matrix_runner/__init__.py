"""Runs inside each environment. It may use only the standard library, numpy, msgpack and the runtime."""
