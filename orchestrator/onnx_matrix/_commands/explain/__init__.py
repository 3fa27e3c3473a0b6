"""From a finding to its cause: the release, the optimiser, the operator, a workaround and a reproduction."""
