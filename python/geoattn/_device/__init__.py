"""The operators for features that stay on a device, where a call only launches kernels.

`index` and `rig` hold the geometry that is built once for all layers, and `checks` refuses what the core would.
`spectral`, `local` and `rotary` each run an operator's passes, with either of two sets of kernels. `torch_kernels`
reads like the formulas and documents each kernel. `triton_kernels` has the same functions, and is the fast one.
"""
