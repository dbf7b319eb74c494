"""The leading principal directions of all the training inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ... import Network

_CHUNK_VALUES = 2**22
_FIRST_SPAN, _ITERATIONS = 64, 4


def leading_directions(model: Network, share: float) -> tuple[Tensor, float]:
    """The fewest directions, as columns, that hold `share` of the inputs' variance; and all that variance.

    Subspace iteration finds them, in a span that doubles until it is twice as large as they need.
    """
    points, movable = model.points, model.movable.flatten()
    rows, inputs = len(points), len(movable)
    chunks = torch.arange(rows, device=model.device).split(max(1, _CHUNK_VALUES // inputs))
    mean = sum(points[chunk].flatten(1).sum(0) / rows for chunk in chunks)

    def centred() -> Iterator[Tensor]:
        return ((points[chunk].flatten(1) - mean).mul_(movable) for chunk in chunks)

    total, size = sum(float(chunk.square().sum(1).double().sum()) for chunk in centred()) / rows, _FIRST_SPAN
    while True:
        size = min(size, rows, inputs)
        # A start of its own keeps the directions from depending on the seed.
        span = torch.randn(inputs, size, generator=torch.Generator().manual_seed(0)).to(movable)
        for _ in range(_ITERATIONS):
            image = torch.zeros_like(span)
            for chunk in centred():
                image.addmm_(chunk.T, chunk @ span)
            span = torch.linalg.qr(image).Q
        within = torch.cat([chunk @ span for chunk in centred()]).double()
        variances, turns = (part.flip(-1) for part in torch.linalg.eigh(within.T @ within / rows))
        count = int((variances.cumsum(0) < share * total).sum()) + 1
        if 2 * count <= size or size == min(rows, inputs):
            return span @ turns[:, :count].to(span), total
        size *= 2
