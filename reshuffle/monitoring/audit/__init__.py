"""What an epoch's order was really like: recorded, measured and drawn."""
