"""Works out what the report of a fit shows, beyond the held-out probabilities themselves."""
