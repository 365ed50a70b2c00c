"""Runs on disk: folders, formats and migrations. It knows nothing of how training works."""
