"""All the rules. They know nothing of who flies."""
