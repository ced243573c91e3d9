"""PyTorch settings that make results identical across workers, and between patches and tiles."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run PyTorch on one thread, with deterministic cuDNN and without TF32.

    The thread count changes the order of summation, and the executor already uses every core.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def use_deterministic_inference() -> Iterator[None]:
    """Run PyTorch in inference mode, with the settings of `use_single_thread`."""
    with use_single_thread(), torch.inference_mode():
        yield


def has_bfloat16(device: str) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_tile"))
