"""A store holds the raw rows of one source, as shards under a manifest. `prepare` makes one, and `Store` reads it."""
