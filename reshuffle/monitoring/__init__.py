"""Watching the order: its audit, TensorBoard, and the checker of other pipelines. Training knows none of it."""
