import pytest
import torch
import torch.nn.functional as F

from gapbench.zoo.networks.layouts import convolve


@pytest.mark.parametrize("sides", [(14, 13), (15,)])
@pytest.mark.parametrize("channels", [2, 6, 12])
def test_a_narrow_strided_shortcut_has_the_plain_gradients(channels, sides):
    torch.manual_seed(0)
    x = torch.randn(64, channels, *sides, requires_grad=True)
    weight = torch.randn(2 * channels, channels, *[1] * len(sides), requires_grad=True)
    plain = getattr(F, f"conv{len(sides)}d")(x.double(), weight.double(), None, 2)
    expected = torch.autograd.grad(plain.square().mean(), (x, weight))
    for _ in range(20):  # a write out of bounds does not show at once
        found = torch.autograd.grad(convolve(x, weight, None, 2, 0, 1, 1).square().mean(), (x, weight))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
