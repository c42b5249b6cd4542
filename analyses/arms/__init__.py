"""The steering methods, their comparison and the audit."""
