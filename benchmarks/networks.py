"""The architectures of published benchmarks, in plain torch, so that any release of gapbench can load them."""

from torch import nn


def _normed(inputs, outputs, kernel, stride=1, *, bias=False):
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias), nn.BatchNorm2d(outputs)]


def network_in_network(width=75, blocks=2):
    """As in Dziugaite et al. 2020."""
    layers, inputs = [], 3
    for _ in range(blocks):
        for kernel, stride in ((3, 2), (1, 1), (1, 1)):
            layers += [*_normed(inputs, width, kernel, stride, bias=True), nn.ReLU(True)]
            inputs = width
    return nn.Sequential(*layers, *_normed(width, 10, 1, bias=True), nn.ReLU(True), Mean())


class Mean(nn.Module):
    def forward(self, x):
        return x.mean((2, 3))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(*_normed(inputs, outputs, 3, stride), nn.ReLU(True), *_normed(outputs, outputs, 3))
        self.shortcut = nn.Sequential(*_normed(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def resnet20():
    """He et al.'s network for CIFAR-10, with a projection where a shortcut changes width."""
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = map(Block, widths[:-1], widths[1:])
    return nn.Sequential(*_normed(3, 16, 3), nn.ReLU(True), *blocks, Mean(), nn.Linear(64, 10))
