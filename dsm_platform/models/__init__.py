"""Model families behind one interface. They take arrays, and do not access files or grids.

The package must run on Python 3.12, where annotations are evaluated eagerly, with only NumPy,
SciPy, scikit-learn, Numba, PyTorch, Lightning and safetensors installed.
"""
