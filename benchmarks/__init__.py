"""Speed and learning figures. Run each from the checkout: `python -m benchmarks.throughput`."""
