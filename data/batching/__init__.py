"""From the slots of an order to arrays: gathered, encoded and padded, as NumPy or as tf.data."""
