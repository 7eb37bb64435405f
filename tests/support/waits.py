"""Finds, on the CPU, the operations at which the host would wait for a GPU."""

import traceback
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__array__"}
# Their result, or its size, depends on the values.
KERNELS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"}
KERNELS |= {"is_nonzero", "_linalg_check_errors", "unique_dim", "unique_consecutive"}


def _note(found, name):
    frames = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
    ours = [frame for frame in frames if "site-packages" not in frame.filename]
    found.append(f"{name} at {ours[-1].filename}:{ours[-1].lineno}")


class _Functions(TorchFunctionMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        uploads = name == "new_tensor" or (name in ("tensor", "as_tensor") and "device" in kwargs)
        if name in READS or uploads:
            _note(self.found, name)
        return function(*args, **kwargs)


class _Kernels(TorchDispatchMode):
    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        masked = name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])
        if name in KERNELS or masked:
            _note(self.found, name)
        return function(*args, **(kwargs or {}))


@contextmanager
def device_waits():
    """Yields a list that fills with 'operation at file:line'."""
    found = []
    with _Functions(found), _Kernels(found):
        yield found
