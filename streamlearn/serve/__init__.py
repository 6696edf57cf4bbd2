"""`streamlearn serve`: copies of the shards that follow the state topic, and score over HTTP."""
