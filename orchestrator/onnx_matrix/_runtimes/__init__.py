"""Everything that the parent knows about each runtime."""
