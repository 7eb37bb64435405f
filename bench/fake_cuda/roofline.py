"""An H100's time for a list of kernels. Each is bound by its arithmetic or by its memory traffic.

The rates are what large kernels reach in practice, not the data sheet's.
"""

import math
from collections import Counter

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from bench.fake_cuda.rules import Call
from bench.probes import Figures

MEMORY_BYTES_PER_SECOND = 2.5e12
KERNEL_SECONDS = 2e-6  # on the device, however small the kernel is
LAUNCH_SECONDS = 12e-6  # on the host, which works ahead of the device

# Floating-point operations per second.
MATMUL_FLOAT32 = 45e12
MATMUL_TF32 = 300e12
MATMUL_HALF = 600e12
CONVOLUTION_TF32 = 200e12
CONVOLUTION_HALF = 400e12
ATTENTION_FLOAT32 = 30e12
ATTENTION_HALF = 300e12
ATTENTION_HALF_WITH_BIAS = 100e12  # FlashAttention takes no bias

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
BOOKKEEPING = {"_unsafe_view", "detach", "lift_fresh", "lift_fresh_copy", "set_"}
GATHERS = {"gather", "index", "index_select"}
HEAVIEST = 8  # operators to list


class Roofline:
    """Give `add` to `fake_cuda` as a watcher."""

    def __init__(self, matmul_tf32: bool = False, convolution_tf32: bool = True) -> None:
        """The defaults are torch's."""
        self.float32_matmul_rate = MATMUL_TF32 if matmul_tf32 else MATMUL_FLOAT32
        self.float32_convolution_rate = CONVOLUTION_TF32 if convolution_tf32 else MATMUL_FLOAT32
        self.launches = 0
        self.bytes = 0
        self.seconds: dict[str, float] = {}  # on the device, by operator

    def add(self, call: Call) -> None:
        name = call.name
        if call.operator.is_view or name in ALLOCATIONS or name in BOOKKEEPING or not call.outputs:
            return
        traffic = _bytes_read(call) + _distinct_bytes(call.outputs)
        seconds = max(self._arithmetic_seconds(call), traffic / MEMORY_BYTES_PER_SECOND)
        self.launches += 1
        self.bytes += traffic
        self.seconds[name] = self.seconds.get(name, 0) + KERNEL_SECONDS + seconds

    def figures(self, batch_size: int) -> Figures:
        """All but `ms_per_sample` are for the whole pass."""
        device_ms = 1000 * sum(self.seconds.values())
        launch_ms = 1000 * LAUNCH_SECONDS * self.launches
        heaviest = Counter(self.seconds).most_common(HEAVIEST)
        return {
            "ms_per_sample": max(device_ms, launch_ms) / batch_size,
            "batch_size": batch_size,
            "device_ms": device_ms,
            "launch_ms": launch_ms,
            "launches": self.launches,
            "gigabytes": self.bytes / 1e9,
            "heaviest_ms": {name: 1000 * seconds for name, seconds in heaviest},
        }

    def _arithmetic_seconds(self, call: Call) -> float:
        if "efficient_attention" in call.name:
            return _attention_seconds(call)
        if "deform_conv2d" in call.name:
            weight = _forward_args(call)[1]
            products = 2 if _is_backward(call) else 1
            return products * 2 * _column_elements(call) * len(weight) / self.float32_matmul_rate
        formula = flop_registry.get(call.operator.overloadpacket)
        if formula is None:
            return 0.0
        flops = formula(*call.args, **call.kwargs, out_val=call.result)
        float32 = call.outputs[0].dtype == torch.float32
        if "conv" in call.name:
            return flops / (self.float32_convolution_rate if float32 else CONVOLUTION_HALF)
        return flops / (self.float32_matmul_rate if float32 else MATMUL_HALF)


def _is_backward(call: Call) -> bool:
    return "backward" in call.name


def _forward_args(call: Call) -> list[Tensor]:
    """A backward operator takes the output's gradient first."""
    return list(call.args[1:] if _is_backward(call) else call.args)


def _attention_seconds(call: Call) -> float:
    query, key, _, bias = _forward_args(call)[:4]
    products = 5 if _is_backward(call) else 2
    flops = products * 2 * query.numel() * key.shape[2]
    if query.dtype == torch.float32:
        return flops / ATTENTION_FLOAT32
    return flops / (ATTENTION_HALF if bias is None else ATTENTION_HALF_WITH_BIAS)


def _column_elements(call: Call) -> int:
    """A deformable convolution unfolds its input into a column for each output pixel."""
    image, weight, offset = _forward_args(call)[:3]
    return len(image) * weight.shape[1:].numel() * offset.shape[2:].numel()


def _bytes_read(call: Call) -> int:
    name = call.name
    if name.startswith("new_") or name.endswith("_like") or name in ("fill_", "zero_"):
        return 0
    if name == "copy_":
        return _distinct_bytes(call.inputs[1:])
    if name in GATHERS:  # they read their indices, and only what these point to
        return _distinct_bytes(call.inputs[1:]) + _distinct_bytes(call.outputs)
    if "deform_conv2d" in name:
        trips = 12 if _is_backward(call) else 3  # of the float32 columns through memory
        return _distinct_bytes(call.inputs) + trips * 4 * _column_elements(call)
    return _distinct_bytes(call.inputs)


def _distinct_bytes(tensors: list[Tensor]) -> int:
    """An expanded axis is read once."""
    total = 0
    for tensor in tensors:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        elements = math.prod(size for size, stride in axes if stride != 0)
        total += elements * tensor.element_size()
    return total
