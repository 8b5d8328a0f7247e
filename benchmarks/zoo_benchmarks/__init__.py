"""Times zoo beside other runtimes, on the CPU or a GPU. Run: python -m zoo_benchmarks --help"""
