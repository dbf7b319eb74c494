"""What each measure costs in predictions of one row, for the `cost` that it declares."""

import pandas as pd
import subjects

from gapbench.bench.engine.time_estimates import speed_of
from gapbench.measures import evaluate
from gapbench.measures.views.model import Context
from gapbench.zoo.data.rows import sample_of
from gapbench.zoo.training.loop import Training


def costs(module, x, y, init):
    """With the pass over all rows, for the measures that need it."""
    seconds = evaluate(module, x, y, init=init, unlabelled=x[:500].flip(-1)).seconds
    return seconds / speed_of(module, sample_of(x, y), Context()).row


if __name__ == "__main__":
    x, y = subjects.training_rows("mnist1d", 1024)
    module, init = subjects.trained(subjects.built_in("resnet", x), x, y, Training())
    table = pd.DataFrame({"small": costs(module, x, y, init), "large": costs(*subjects.resnet20())})
    print(table.round(-2).astype(int).query("small > 1500 or large > 0").to_string())
