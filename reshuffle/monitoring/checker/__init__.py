"""Diagnoses the order of anyone's tf.data pipeline."""
