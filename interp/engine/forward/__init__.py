"""One forward pass of the hooked model, with its reads and edits."""
