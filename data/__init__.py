"""The data module: source -> records -> split -> order -> batches."""
