"""Run measures on one model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..zoo.data.checks import refuse_augmentation
from ..zoo.data.rows import Rows, sample_of
from ..zoo.support.errors import InputError
from .evaluator import Evaluator
from .guard import isolated
from .other_models import extras_from, model_list
from .registry import select
from .result import Result
from .user_inputs import UserInputs, joined_batches, past_the_encoding, unlabelled_like
from .variants import variants_of
from .views.extras import Extras
from .views.input_checks import check_inputs
from .views.model import Context
from .views.network import Network

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    measures: Iterable[str | Callable[..., Any]] | None = None,
    init: Mapping[str, Tensor] | None = None,
    seed: int = 0,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    budget: float = 1.0,
    features: str | None = None,
    steps: int | None = None,
    device: str | None = None,
    unlabelled: Any = None,
    siblings: Iterable[Any] = (),
    peers: Iterable[Any] = (),
    losses: Sequence[float] | None = None,
) -> "pd.DataFrame":
    """Measure a trained model on its training set. The model and the global generators are left as they were.

    Args:
        model: a torch module or a fitted scikit-learn classifier.
        x: the training inputs, which for a module may be a mapping of tensors that it takes as keywords; or, without
            `y`, a Dataset or DataLoader of (input, label) pairs, or a DataLoader of mappings with `labels`.
        y: the training labels.
        measures: names, patterns, families or functions. By default, every registered measure.
        init: the state dict before training, for the measures that need it.
        seed: fixes every random draw.
        options: for example `{"region_count": {"lines": 100}}`.
        budget: scales every default sample count. The standard errors show what a small budget costs.
        features: the submodule whose output is the features. By default, the last linear layer's input.
        steps: the number of optimizer steps taken, for the `training_steps` baseline.
        device: where a network is measured. By default, where it is.
        unlabelled: inputs from outside the training set, in the form of `x`.
        siblings: the models that other seeds of the same configuration gave.
        peers: any other models for the same task. The `siblings` count among them.
        losses: the mean training loss during each epoch.

    Returns:
        A row a measure, with `value`, `stderr`, `status`, `reason` and `seconds`.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> x, y = [[0.0], [1.0]], ["cat", "dog"]
    >>> evaluate(DecisionTreeClassifier().fit(x, y), x, y, ["region_count"])["value"].tolist()
    [2.0]
    """
    import pandas as pd

    chosen = select(measures)
    variants = variants_of(chosen, options, budget)
    siblings, peers = model_list(siblings, "siblings"), model_list(peers, "peers")
    x = joined_batches(x, model)
    unlabelled = unlabelled_like(joined_batches(unlabelled, model), x)
    measured, x, measured_inputs = past_the_encoding(model, x, unlabelled)
    if isinstance(x, Mapping) and y is None:
        y = x.get("labels", x.get("label"))
    x, given, packing = UserInputs(x) if y is None else UserInputs.for_model(measured, x)
    context = Context(seed=seed, steps=steps, init=init, features=features, device=device, packing=packing)
    with isolated(seed, "sample"):
        refuse_augmentation(x)
        sample = sample_of(x, y, seed=seed, budget=budget)
    extras = Extras()
    if unlabelled is not None:
        known = Rows(sample.x, sample.y) if y is None else Rows(x, y)
        extras = extras_from(
            model,
            unlabelled,
            siblings,
            peers,
            measured=measured,
            measured_inputs=measured_inputs,
            training=sample,
            known=known,
            context=context,
        )
    elif siblings or peers:
        raise InputError("other models are compared on unlabelled inputs: pass `unlabelled` too")
    context = replace(
        context, extras=replace(extras, losses=None if losses is None else list(map(float, losses)) or None)
    )
    plugins = [found for found in chosen if not found.built_in]
    evaluator = Evaluator(measured, sample, context, given, distrusted=plugins)
    if isinstance(evaluator.view, Network):
        with isolated(seed, "check"):
            check_inputs(evaluator.view, sample.x)
    rows = {
        variant.name: evaluator.run(found, variant.options).row()
        for found, own in zip(chosen, variants, strict=True)
        for variant in own
    }
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="measure"), pd.Index(Result().row()))
