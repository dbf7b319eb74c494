"""The built-in zoos that each suite holds."""

_DEFAULT = ("trees", "forests", "mlp", "resnet")
_FULL = (*_DEFAULT, "cnn", "transformer", "optimizers", "mixup", "fashion_trees", "fashion_cnn")
SUITES = {
    "smoke": ("smoke",),
    "default": _DEFAULT,
    "full": _FULL,
    "development": (*_FULL, "cifar_architectures", "dna_mlp", "satimage_trees", "phoneme_trees"),
    "confirmation": (
        *("cifar_optimization", "mnist_networks", "optdigits_mlp", "connect4_mlp"),
        *("adult_trees", "magic_trees", "trec_minilm"),
    ),
    "paper": ("paper_cifar10", "paper_cifar10_augmented", "paper_cifar100", "paper_imagenet"),
}
