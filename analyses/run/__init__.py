"""What is stored. Only this folder knows the names of a run's files."""
