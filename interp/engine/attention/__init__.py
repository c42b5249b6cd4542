"""Attention and recurrence over a paged cache, for one step's flat list of tokens."""
