"""Time `evaluate` of whichever gapbench is first on the path: `timed_catalogue.py SUBJECT ANSWER SEED [NAME…]`."""

import json
import sys
import time
from pathlib import Path

import pandas  # noqa: F401 - imports are not part of any race
import scipy.sparse.csgraph  # noqa: F401
import torch

from gapbench.measures import evaluate, registered

if __name__ == "__main__":
    subject, answer, seed, *names = sys.argv[1:]
    module, x, y, init = torch.load(subject, weights_only=False)
    registered()
    start = time.perf_counter()
    table = evaluate(module, x, y, names or None, init, int(seed))
    seconds = time.perf_counter() - start
    Path(answer).write_text(json.dumps({"seconds": seconds, "table": table.to_dict()}))
