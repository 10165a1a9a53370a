"""Our speed beside the fastest peer's, in one run. See README.md here."""
