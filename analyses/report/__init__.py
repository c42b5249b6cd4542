"""A run's findings as data. The terminal, the figures and the page are views of it."""
