"""What can be measured of the steps that run inside a `with`. Each probe fills a dict."""

import re
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from bench.waits import device_waits

Figures = dict[str, Any]
MIB = 2**20
DENSE = re.compile(r"conv|mm_?$|attention")  # convolutions, matrix products, fused attention


def resident_mib(field: str = "VmRSS") -> float:
    """Of this process, on Linux. VmHWM is the peak."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


@contextmanager
def timed(device: torch.device) -> Iterator[Figures]:
    figures: Figures = {}
    finish = torch.get_device_module(device).synchronize
    finish()
    begun = time.perf_counter()
    yield figures
    finish()
    figures["seconds"] = time.perf_counter() - begun


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[Figures]:
    def drops(layer: nn.Module) -> bool:
        return "Drop" in type(layer).__name__ or hasattr(layer, "drop_path")

    layers = [layer for layer in model.modules() if drops(layer) and layer.training]
    for layer in layers:
        layer.training = False
    yield {}
    for layer in layers:
        layer.training = True


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operators, self.flops = 0, 0

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kind = call(*args, **(kwargs or {})), call.overloadpacket
        self.operators += 1
        if kind in flop_registry:
            self.flops += flop_registry[kind](*args, **(kwargs or {}), out_val=result)
        elif "flash_attention_for_cpu" in kind.__name__:  # torch has no formula for these two
            backward = "backward" in kind.__name__
            query, key = args[backward : backward + 2]
            self.flops += (10 if backward else 4) * query.numel() * key.shape[2]
        return result


@contextmanager
def counted() -> Iterator[Figures]:
    figures: Figures = {}
    with _Counter() as counter, device_waits() as waits:
        yield figures
    figures |= {"operators": counter.operators, "waits": len(waits), "gflop": counter.flops / 1e9}


@contextmanager
def profiled(device: torch.device) -> Iterator[Figures]:
    """Each operator's share of the time in operators: the device's on CUDA, else the host's."""
    figures: Figures = {}
    with torch.profiler.profile() as profile:
        yield figures
        torch.get_device_module(device).synchronize()
    seconds: Counter[str] = Counter()
    for event in profile.key_averages():
        own = event.self_device_time_total if device.type == "cuda" else event.self_cpu_time_total
        if event.device_type == torch.autograd.DeviceType.CPU:  # a kernel counts for its operator
            seconds[event.key.removeprefix("aten::")] += own / 1e6
    dense = sum(value for name, value in seconds.items() if DENSE.search(name))
    figures["dense_seconds"], figures["dense_share"] = dense, dense / seconds.total()
    figures["profile"] = {name: value / seconds.total() for name, value in seconds.most_common(16)}


class LiveTensors(TorchDispatchMode):
    """The most bytes that tensors made under it have held at once. No allocator, no workspaces."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.now = self.peak = 0

    def add(self, tensors: Any) -> None:
        for storage in (x.untyped_storage() for x in tree_leaves(tensors) if isinstance(x, Tensor)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self.now)

    def _release(self, key: int) -> None:
        self.now -= self.sizes.pop(key)

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        self.add(result)
        return result


def peak_gflops(device: torch.device) -> dict[str, float]:
    """What this machine can do in float32, on shapes that suit it. The two use other libraries."""
    scale = 6 if device.type == "cuda" else 1
    matrix = torch.rand(1280 * scale, 1280 * scale, device=device)
    image, kernel = (
        torch.rand(shape, device=device).contiguous(memory_format=torch.channels_last)
        for shape in ((2 * scale**2, 256, 64, 64), (256, 256, 3, 3))
    )

    def best(work: Callable[[], Tensor], terms: int) -> float:
        rates = []
        for _ in range(6):
            with timed(device) as figures:
                outputs = work().numel()
            rates.append(2 * terms * outputs / figures["seconds"] / 1e9)
        return max(rates)

    return {
        "matmul": best(lambda: matrix @ matrix, len(matrix)),
        "convolution": best(lambda: torch.conv2d(image, kernel, padding=1), kernel[0].numel()),
    }
