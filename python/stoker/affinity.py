"""Which GPU and which cores the consumer uses."""

import contextlib
import os
import sys
import warnings
from typing import Any


def gpu_in_use() -> str:
    """The PCI address of PyTorch's current GPU. Asking never starts CUDA."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return ""
    gpu = cuda.get_device_properties(cuda.current_device())
    if not hasattr(gpu, "pci_bus_id"):  # an older PyTorch doesn't say
        return ""
    return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"


def move_process_off(streams: list[dict[str, Any]]) -> None:
    allowed = os.sched_getaffinity(0)
    taken = {worker["cpu"] for stream in streams for worker in stream["workers"]}
    with_siblings = {cpu for stream in streams for cpu in stream.get("cpus", [])}
    others = allowed - with_siblings - taken or allowed - taken
    if not others:
        warnings.warn(
            'the workers have every core, so this process stays. Lower "workers" to free some.',
            stacklevel=3,
        )
        return
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), others)
