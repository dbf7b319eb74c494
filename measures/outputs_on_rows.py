"""A model's answers on unlabelled inputs, in the form in which other models' measures get them."""

import torch.nn.functional as F
from torch import Tensor

from .views.classifier import Classifier
from .views.extras import Outputs, top_two_margins
from .views.model import Model


def outputs_on(view: Model, x: Tensor) -> Outputs:
    if not isinstance(view, Classifier):
        scores = view.scores(x).cpu()
        probabilities, predictions = scores.softmax(1), scores.argmax(1)
    else:
        predictions, has_probabilities = view.predict(x), hasattr(view.estimator, "predict_proba")
        scores = probabilities = view.scores(x) if has_probabilities else F.one_hot(predictions, view.classes)
    margins = top_two_margins(F.pad(scores, (0, 1)) if scores.shape[1] == 1 else scores)
    return Outputs(view.labels.tolist(), probabilities.float().numpy(), margins.float().numpy(), predictions.numpy())
