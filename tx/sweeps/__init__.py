"""Many runs that differ in a few settings, ranked on validation."""
