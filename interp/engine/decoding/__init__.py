"""Draws and reads under way, and the choice of each next token."""
