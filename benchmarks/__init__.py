"""Our speed beside the best stock peer's, in one run. See docs/performance.md."""
