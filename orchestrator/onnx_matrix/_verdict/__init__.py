"""Pure functions from evidence to the ledger, and from the ledger to the answer. They start nothing."""
