"""Times zoo beside other runtimes, on the CPU or a GPU. From the checkout, run: python -m zoo_benchmarks --help"""
