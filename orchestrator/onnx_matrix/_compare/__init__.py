"""Pure comparisons of tensors, task measures and timings."""
