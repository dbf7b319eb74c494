"""The built-in zoos that each suite holds."""

_DEFAULT = ("trees", "forests", "mlp", "resnet")
_FULL = (*_DEFAULT, "cnn", "transformer", "optimizers", "mixup", "fashion_trees", "fashion_cnn")

# The atlas's tasks, by data set. Signals, images, tables of two classes and other tables were each sorted by name, and
# dealt to the two halves in turn.
_FIRST_HALF = {
    "mnist1d": "mlp cnn resnet transformer tree",
    "cifar10": "cnn resnet",
    "fashion": "mlp transformer forest",
    "adult": "mlp boosting",
    "phoneme": "mlp boosting",
    "connect4": "mlp tree",
    "letter": "mlp forest",
}
_SECOND_HALF = {
    "waveform": "mlp cnn resnet transformer tree",
    "digits": "cnn transformer forest",
    "mnist": "mlp resnet",
    "magic": "mlp boosting",
    "spambase": "mlp boosting",
    "dna": "mlp tree",
    "satimage": "mlp forest",
}


def _tasks(half: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"atlas_{data}_{model}" for data, models in half.items() for model in models.split())


SUITES = {
    "smoke": ("smoke",),
    "default": _DEFAULT,
    "full": _FULL,
    "development": (*_FULL, "cifar_architectures", "dna_mlp", "satimage_trees", "phoneme_trees"),
    "confirmation": (
        *("cifar_optimization", "mnist_networks", "optdigits_mlp", "connect4_mlp"),
        *("adult_trees", "magic_trees", "trec_minilm"),
    ),
    "atlas": _tasks(_FIRST_HALF | _SECOND_HALF),
    "atlas_first": _tasks(_FIRST_HALF),
    "atlas_second": _tasks(_SECOND_HALF),
    "paper": ("paper_cifar10", "paper_cifar10_augmented", "paper_cifar100", "paper_imagenet"),
}
