"""The training loop, its compiled steps and the run folder."""
