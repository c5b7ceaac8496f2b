"""fastlogit beside other libraries, at equal accuracy: `python -m benchmarks.peers`."""
