"""seqlab beside its peers, on the same workloads in one run: `python -m benchmarks`."""
