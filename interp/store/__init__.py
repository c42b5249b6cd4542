"""Files that are whole or absent: records, tensors and activations."""
