"""Using a trained run: evaluate, predict and export."""
