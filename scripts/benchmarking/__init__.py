"""The parts of scripts/benchmark.py and scripts/benchmark_gpu.py."""
