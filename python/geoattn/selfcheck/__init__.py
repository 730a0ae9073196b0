"""`python -m geoattn.selfcheck` checks every operator on a GPU against float64, and times it beside PyTorch.

It needs only this package and PyTorch. Its inputs are synthetic. The modules in here are no part of the API.
"""
