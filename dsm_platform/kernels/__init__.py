"""Numba and LLVM code: tree traversal, nearest neighbour, window sums.

Kernels take and return arrays. They import nothing of the project but `arrays` and `errors`, and
must run on Python 3.12, where annotations are evaluated eagerly.
"""
