"""What a person reads of runs and sweeps: comparisons, and pages."""
