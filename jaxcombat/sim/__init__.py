"""The game: flight, rules, rewards and pilots. It knows nothing of learning or files."""
