"""One module or package for each stage, listed in `registry.py`. No stage imports another.

`dsm status` imports every definition, so a build that needs slow imports loads them when it runs.
"""
