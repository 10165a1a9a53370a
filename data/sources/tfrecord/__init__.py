"""Other people's TFRecord files."""
