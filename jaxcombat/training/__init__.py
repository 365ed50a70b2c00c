"""The one training loop, and runs on disk. It knows no learner's maths."""
