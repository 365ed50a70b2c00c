"""Judging pilots. It knows nothing of how they were made."""
