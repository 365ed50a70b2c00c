"""Batched one-on-one point-mass dogfights and reinforcement learners in JAX."""
