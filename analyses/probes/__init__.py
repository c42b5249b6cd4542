"""The sweep over layers, its baselines, and SAE features."""
