"""The parts of `benchmarks.peers`. Each `with_*.py` is a worker for one library."""
