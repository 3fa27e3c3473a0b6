"""Fetches and reads models, and makes their inputs."""
