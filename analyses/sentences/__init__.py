"""How the probability of a behaviour moves from sentence to sentence."""
