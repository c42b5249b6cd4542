"""Intervals, scores and random streams."""
