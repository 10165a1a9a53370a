"""Orders are arithmetic on positions: pure functions of the seed and the epoch, with no I/O."""
