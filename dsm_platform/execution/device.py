"""Selects the device that neural networks run on."""

import os
import shutil
from functools import cache

from dsm_platform.errors import InputError


def get_scheduler_address() -> str | None:
    """Return the address of the Dask scheduler in `DSM_SCHEDULER`, or None."""
    return os.environ.get("DSM_SCHEDULER") or None


def choose_device(requested: str | None = None) -> str:
    """Return "cuda" or "cpu" for the device `requested`, else `DSM_DEVICE`, else "auto".

    "auto" selects "cuda" if a local GPU is usable and no Dask scheduler is set.
    """
    requested = requested or os.environ.get("DSM_DEVICE") or "auto"
    if get_scheduler_address() and requested in ("auto", "cuda"):
        # Tasks run on the cluster, so the local GPU is irrelevant.
        return "cpu" if requested == "auto" else requested
    if requested == "auto":
        # PyTorch takes seconds to import, so it is queried only if a driver is installed.
        return "cuda" if shutil.which("nvidia-smi") and _is_cuda_available() else "cpu"
    if requested not in ("cpu", "cuda"):
        raise InputError(f"The device must be auto, cpu or cuda, not '{requested}'.")
    if requested == "cuda" and not _is_cuda_available():
        raise InputError("The device is set to cuda, but PyTorch finds no GPU. Set it to auto.")
    return requested


@cache
def _is_cuda_available() -> bool:
    import torch

    return torch.cuda.is_available()
