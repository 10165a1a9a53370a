"""TensorBoard: the logs of a run, and the Order tab that shows them."""
