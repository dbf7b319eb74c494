"""Other people's predictions, on which the picker is tested.

A folder holds an npz file for each pool, with `predictions` as (rows, models) and `labels`. The CIFAR-10 pools are
those of Recht et al. 2018, and the others those of Okanovic et al. 2025.
"""

import numpy as np

HALVES = {
    "design": ("cifar_v4", "cifar_v6", "cola", "emotion_detection", "qnli"),
    "held out": ("cifar_original", "domain_drift", "pacs", "sst2"),
}
"""The method and its constants may be chosen on the first half only."""


def read_pool(folder, name):
    with np.load(folder / f"{name}.npz") as pool:
        return pool["predictions"], pool["labels"]
