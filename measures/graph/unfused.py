"""Stand-ins for the fused torch kernels whose derivatives are wrong or missing."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Unfused(TorchFunctionMode):
    """Within this context, values are as usual and can be differentiated twice. `needed` tells if that took any."""

    needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.needed |= func in _PLAIN_FORMS
        return _PLAIN_FORMS.get(func, func)(*args, **kwargs or {})


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """torch's second derivative takes the norm for a constant, which makes the Hessian asymmetric."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _hardsigmoid(x: Tensor, inplace: bool = False) -> Tensor:
    """torch has no second derivative."""
    y = F.relu6(x + 3) / 6
    return x.copy_(y) if inplace else y


_PLAIN_FORMS = {torch._weight_norm: _weight_norm, F.hardsigmoid: _hardsigmoid}
