"""The labels of a piecewise-linear network along whole segments, with no grid.

Knots cut each segment into pieces on which the network, up to some step, is linear. That step's switches are
then roots of linear functions, and become knots in turn. After the last step the logits are linear on every
piece, and the crossings of the top ones are the boundaries.

The same linearity gives a step's input at later knots by interpolation. So once the sweep has reached a step that
every path goes through, the layers before it need not run again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import Network, Step, Stop, Undefined, margins_of, shared
from ...views.model import finite
from .lattices import label_runs
from .spans import on_segment
from .switches import Gaps, gaps, overlapping, piecewise_linear_units, roots, winner_gaps

_MAX_ROUNDS = 64
_NEAR_TIE = 1e-4
# How many values a chunk of segments may hold, if every unit switches once on each.
_HELD_VALUES = 2**24
_TRIAL_ROWS = 5


@dataclass(frozen=True)
class _Track:
    """Segments laid end to end. A knot is a whole number of ticks, so equal knots merge and sort exactly.

    Attributes:
        ticks: in one segment, as many as the network's precision can tell apart.
        start: the step at which passes begin, or None for the network's input.
        held_knots: between them, the input of `start` is linear.
        held: that input at each of them: a flat point, or a step's values with their channels last.
    """

    model: Network
    ticks: int
    start: Step | None
    held_knots: Tensor
    held: Tensor

    def line(self, knots: Tensor) -> Tensor:
        return knots // (self.ticks + 1)

    def _interpolated(self, knots: Tensor) -> Tensor:
        first = int(torch.searchsorted(self.held_knots, knots[0]))
        if self.held_knots[first : first + len(knots)].equal(knots):
            return self.held[first : first + len(knots)]
        right = torch.searchsorted(self.held_knots, knots).clamp_min(1)
        low, high = self.held_knots[right - 1], self.held_knots[right]
        ends, weights = torch.stack([right - 1, right], 1), on_segment((knots - low).double() / (high - low))
        values = F.embedding_bag(ends, self.held.flatten(1), mode="sum", per_sample_weights=weights.to(self.held))
        return values.view(-1, *self.held.shape[1:])

    def input_of(self, end: Step | None, knots: Tensor) -> Tensor:
        """For one batch. With None for the step, the logits."""
        return _run_between(self.model, self.start, end, self._interpolated(knots).movedim(-1, 1))

    def starting_at(self, step: Step, knots: Tensor) -> "_Track":
        held = torch.cat([self.input_of(step, batch).movedim(1, -1) for batch in self.model.batches(knots)])
        return replace(self, start=step, held_knots=knots, held=held)

    def logits(self, knots: Tensor) -> Tensor:
        logits = torch.cat([self.input_of(None, batch) for batch in self.model.batches(knots)])
        return finite(logits, "the model's outputs")

    def step_gaps(self, step: Step, knots: Tensor) -> Iterator[Gaps]:
        return gaps(step, self.input_of(step, knots).unflatten(0, (len(knots), -1)))

    def logit_gaps(self, knots: Tensor) -> list[Gaps]:
        logits = self.logits(knots)
        return [winner_gaps(logits, logits.argmax(1, keepdim=True))]

    def cut(self, knots: Tensor, gaps_at: Callable[[Tensor], Iterable[Gaps]]) -> Tensor:
        """Add a knot wherever a gap changes sign. The one tick between two segments has no room for one."""
        found = [knots]
        for batch in overlapping(len(knots), self.model.batch_size):
            these = knots[batch]
            for before, after in gaps_at(these):
                piece, share = roots(before, after)
                found.append(these[piece] + (share * these.diff()[piece]).round().long())
        return torch.cat(found).unique()

    def cut_fully(self, knots: Tensor, gaps_at: Callable[[Tensor], Iterable[Gaps]]) -> Tensor:
        """For a maximum: where the winners at a piece's ends cross, a third may lie above both."""
        for _ in range(_MAX_ROUNDS):
            if len(finer := self.cut(knots, gaps_at)) == len(knots):
                return knots
            knots = finer
        raise Undefined(f"the crossings of a maximum were not all found in {_MAX_ROUNDS} rounds")


def _run_between(model: Network, start: Step | None, end: Step | None, value: Tensor) -> Tensor:
    """From the input of one step to that of another. None stands for the network's own input, and for its logits."""

    def stop_there(step: Step, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        if step is end:
            raise Stop(x)
        return run(x)

    if start is None:
        return model.folded(value.reshape(-1, *model.points.shape[1:]), around=stop_there)
    return value if start is end else model.folded.resume(start, value, stop_there)


@shared
def _can_start_at(model: Network, step: Step) -> bool:
    """By trial: it fails if a later call reads an earlier value, as a shortcut does, or the size of the batch."""
    x = model.points[torch.arange(_TRIAL_ROWS, device=model.device) % len(model.x)]
    value, expected = _run_between(model, None, step, x), model.scores(x)
    try:
        found = _run_between(model, step, None, value)
    except Exception:
        return False
    is_same = found.shape == expected.shape and bool((found - expected).norm() <= 1e-5 * expected.norm())
    return is_same and value.ndim > 1


def _linear_knots(track: _Track) -> tuple[_Track, Tensor]:
    """Knots between which the logits are linear, and the track that reaches them soonest."""
    knots, units = track.held_knots, piecewise_linear_units(track.model)
    for step, width in units.items():
        if sum(units.values()) * width <= _HELD_VALUES and _can_start_at(track.model, step):
            track = track.starting_at(step, knots)
        cut = track.cut if step.kind == "activation" else track.cut_fully
        knots = cut(knots, partial(track.step_gaps, step))
    return track, knots


def _regions(model: Network, segments: Tensor) -> Tensor:
    ticks = 2**40 if model.dtype == torch.float64 else 2**20
    starts = torch.arange(len(segments), device=segments.device) * (ticks + 1)
    ends = torch.stack([starts, starts + ticks], 1).flatten()
    track, knots = _linear_knots(_Track(model, ticks, None, ends, segments.flatten(0, 1)))
    logits = track.logits(knots)
    # A class that clearly wins at both ends of a linear piece wins all along it.
    winner = logits.argmax(1)
    winner = winner.where(margins_of(logits, winner) > _NEAR_TIE * logits.abs().max(), -1)
    settled = (winner >= 0) & (winner == winner.roll(1)) & (winner == winner.roll(-1))
    knots = track.cut_fully(torch.cat([knots[~settled], ends]).unique(), track.logit_gaps)
    # Labels are read inside the pieces, since at a knot they turn on rounding.
    middles = (knots[:-1] + knots.diff() // 2)[knots.diff() > 2]
    probes = torch.cat([middles, ends]).unique()
    return label_runs(track.line(probes), track.logits(probes).argmax(1))


@torch.no_grad()
def network_regions(model: Network, segments: Tensor) -> Tensor:
    """The exact number of regions on each segment."""
    units = piecewise_linear_units(model).values()
    chunk = max(1, _HELD_VALUES // ((sum(units) + 2) * max([*units, 4 * model.classes])))
    return torch.cat([_regions(model, part) for part in segments.split(chunk)])
