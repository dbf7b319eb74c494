"""The convolutions that curvature is taken through have torch's own derivatives."""

import pytest
import torch
import torch.nn.functional as F

from gapbench.measures.estimators.curvature.trilinear import TrilinearConvolutions
from gapbench.zoo.networks.layouts import convolve


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
@pytest.mark.parametrize(
    ("length", "kernel", "stride", "padding", "dilation", "groups"),
    [(9, 3, 1, 1, 1, 1), (10, 5, 2, 2, 1, 1), (10, 1, 2, 0, 1, 1), (2, 4, 3, 4, 2, 1), (7, 3, 1, 0, 2, 2)],
)
def test_two_derivatives_on_signals(capability, length, kernel, stride, padding, dilation, groups, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    generator = torch.Generator().manual_seed(0)
    shapes = (3, 2, length), (4, 2 // groups, kernel), (4,)
    leaves = [torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def derivatives(output):
        first = torch.autograd.grad(output.sin().sum(), leaves, create_graph=True)
        return first, torch.autograd.grad(sum(part.square().sum() for part in first), leaves)

    with TrilinearConvolutions():
        ours = convolve(*leaves, stride, padding, dilation, groups)
    torch.testing.assert_close(derivatives(ours), derivatives(F.conv1d(*leaves, stride, padding, dilation, groups)))
