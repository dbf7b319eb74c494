"""The largest eigenvalue of the Hessian, from a search on some rows and a check on others."""

import math
import operator

import torch
from torch import Tensor

from ... import Estimate, Network, propagate
from ..numerics.eigenvectors import top_pair, top_value
from ..numerics.stopping import may_stop_early
from .hessian import Hessian, row_curvatures, short_runs
from .importance import WeightedRows, hard_rows
from .objective import Loss, Objective, cross_entropy, flatten
from .searches import between, rows_to_check, searching

# The Hessian of this share of the rows gives the search its start.
_FIRST_SHARE, _FEWEST_FIRST_ROWS = 1 / 8, 32
_FEWEST_SEARCHED, _FEWEST_EXACT_ROWS = 128, 64
# Of the parameters' length, for a finite difference.
_STEP = 3e-5
# The share of the random start that is kept, for the directions in which the first rows do not curve.
_UNFILTERED = 0.1


def top_eigenvalue(
    model: Network, rows: int, tolerance: float, precision: float = 0.0, loss: Loss = cross_entropy
) -> Estimate:
    """The largest eigenvalue of the Hessian of the mean `loss`, on at most `rows` training examples."""
    objective, sample = Objective(model, loss), _rows_to_search(model, rows, precision)
    # Normal draws, since a vector of signs can be orthogonal to the top eigenvector of a symmetric model.
    vector = torch.randn(sum(objective.sizes), generator=model.generator).to(objective.parameters[0])
    with searching(objective, sample, precision) as least_gain:
        if (few := int(_FIRST_SHARE * len(sample.index))) >= _FEWEST_FIRST_ROWS:
            vector = _filtered(vector, Hessian(objective, hard_rows(model, few)))
        if sample.are_all:
            return Estimate(top_value(Hessian(objective, sample), vector, tolerance))
        value, vector = top_pair(Hessian(objective, sample), vector, max(tolerance, least_gain))
        is_value_rough = objective.is_rough
    if is_value_rough:  # by about 2%, whereas the rounding of the vector hardly matters
        value = float((vector * Hessian(objective, sample, is_reused=False)(vector)).sum())
    # To first order, an eigenvalue moves as the curvature along its eigenvector does. One forward pass gives most of
    # that curvature, and a few rows give the rest.
    fresh, few = rows_to_check(model, rows), hard_rows(model, max(rows // 8, min(rows, _FEWEST_EXACT_ROWS)))
    exact = torch.cat([row_curvatures(objective, few.index[run], vector) for run in short_runs(objective, few)])
    on_sample, on_fresh, on_few = _gauss_newton_curvatures(objective, vector, [sample, fresh, few])
    rest = few.mean(exact - on_few)
    stderr = math.hypot(sample.mean(on_sample).stderr, rest.stderr * math.sqrt(len(exact) / len(on_sample)))
    return between(Estimate(value, stderr), propagate(operator.add, fresh.mean(on_fresh), rest))


def _rows_to_search(model: Network, rows: int, precision: float) -> WeightedRows:
    """A row costs many passes in the search and one in the check, so a large network searches on half as many."""
    if may_stop_early(model, precision):
        rows = min(rows, max(_FEWEST_SEARCHED, rows // 2))
    return hard_rows(model, rows)


def _filtered(vector: Tensor, hessian: Hessian) -> Tensor:
    """One product takes out most of the flat directions. More would favour this Hessian's top over the real one's."""
    image = hessian(vector / vector.norm())
    length = image.norm()
    return image / length + _UNFILTERED * vector / vector.norm() if 0 < length < math.inf else vector


@torch.no_grad()
def _gauss_newton_curvatures(objective: Objective, vector: Tensor, samples: list[WeightedRows]) -> list[Tensor]:
    """Roughly vᵀJᵀΛJv for the rows of each sample: the variance over classes of the logits' slopes along v."""
    model, centre = objective.model, flatten(objective.parameters)
    step = _STEP * (float(centre.norm()) or 1.0)
    objective.move_to(centre + step * vector)
    index = torch.cat([sample.index for sample in samples]).unique()
    slopes = (torch.cat([objective.logits(batch) for batch in model.batches(index)]) - model.logits[index]) / step
    p = model.logits[index].double().softmax(1)
    curvatures = (p * (slopes - (p * slopes).sum(1, keepdim=True)).square()).sum(1)
    return [curvatures[torch.searchsorted(index, sample.index)] for sample in samples]
