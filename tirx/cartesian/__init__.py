"""What `gt4py.cartesian` and `gt4py.storage` mean in our users' files: stencils by GT4Py's rules.

`script/dialects/gt4py_modules.py` says which of its modules each of these stands for.
"""
