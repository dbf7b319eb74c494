"""A stand-in for a GPU: a second device that computes on the CPU, refuses to mix with it, and counts transfers.

It cannot show speed, memory or a GPU's own kernels. Registering it changes torch for the whole process.
"""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

torch.utils.backend_registration._setup_privateuseone_for_python_backend("mock")
DEVICE = torch.device("mock:0")
COUNTS = Counter()
"""The `waits` for the device, and the values sent `up` to it."""
aten = torch.ops.aten
# CUDA takes the indices of these from the CPU.
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        self.held = held
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("a tensor on the stand-in device was used outside `accelerator()`")

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()


# `torch.tensor` and indexing by a list bypass dispatch modes, and reach these two kernels.
@torch.library.impl("aten::empty_strided", "PrivateUse1")
def empty_strided(size, stride, dtype=None, **_):
    return Remote(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::_copy_from", "PrivateUse1")
def upload(source, target, non_blocking=False):
    COUNTS.update(waits=1, up=source.numel())
    target.held.copy_(source)
    return target


class Generator(torch.Generator):
    """A CPU generator, whichever device is asked for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        pass


class Traffic(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        reads_remote, target = any(isinstance(t, Remote) for t in tensors), kwargs.get("device")
        is_remote = reads_remote if target is None else target.type == DEVICE.type
        if not reads_remote and not is_remote:
            return func(*args, **kwargs)
        local = [t for t in tensors if not isinstance(t, Remote) and t.ndim]
        if func.overloadpacket is aten.copy_ or func.overloadpacket in INDEXING:
            is_remote = isinstance(args[0], Remote)
        may_mix = func.overloadpacket in (aten.copy_, aten._to_copy) or (func.overloadpacket in INDEXING and is_remote)
        if local and not may_mix:
            raise RuntimeError(f"{func} got tensors on two devices")
        if target is not None and is_remote:
            kwargs["device"] = torch.device("cpu")
        plain_args, plain_kwargs = tree_map_only(Remote, lambda t: t.held, (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        masks = func.overloadpacket not in INDEXING or any(i is not None and i.dtype == torch.bool for i in args[1])
        depends_on_values = masks and {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}
        if target == torch.device("meta"):
            return result
        # An ordinary copy to a GPU waits for its queue too.
        COUNTS.update(waits=int(bool(depends_on_values or local or not is_remote)))
        if not is_remote:
            return result
        COUNTS.update(up=sum(t.numel() for t in local))
        return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, Remote, result))


@contextmanager
def accelerator():
    COUNTS.clear()
    with mock.patch("torch.Generator", Generator), Traffic():
        yield COUNTS
