"""orchestrate conform: whether a runtime's adapter does what the verdicts rest on."""
