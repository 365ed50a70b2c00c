"""The game with its seats filled: environments, their settings, and rollouts."""
