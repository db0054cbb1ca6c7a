"""The fast runner's CPU kernels, compiled by Numba for the machine that runs them."""
