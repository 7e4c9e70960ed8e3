"""Tilefuse beside its peers, in one run and with results checked. Start it with `make bench`.

To add a benchmark, list it in `BENCHMARKS` of a module in `suites/`.
"""
