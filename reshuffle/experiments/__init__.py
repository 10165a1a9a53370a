"""Many runs in one process: cross-validation and tuning."""
