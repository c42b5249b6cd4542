"""The programs that studies and policies are made of."""
