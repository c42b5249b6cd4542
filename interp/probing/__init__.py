"""Probes, their labels, fitting and calibration, and SAEs."""
