"""Pure functions over outputs, samples and stored records."""
