"""The operators for features that stay on a device. The core checks the arguments and plans; kernels do the rest.

`spectral`, `local` and `rotary` each run an operator's passes, with either of two sets of kernels. `torch_kernels`
reads like the formulas and documents each kernel. `triton_kernels` has the same functions, and is the fast one.
"""
