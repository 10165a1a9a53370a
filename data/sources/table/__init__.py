"""Tables: delimited text, Parquet, JSON Lines and spreadsheets."""
