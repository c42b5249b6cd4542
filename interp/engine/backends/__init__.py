"""What computes the engine's steps: the paged cache, the model's own cache, or a vLLM server."""
