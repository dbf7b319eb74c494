"""The view of a torch module."""

import inspect
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...zoo.data.rows import Sample
from ...zoo.networks.inputs import input_dtype
from ...zoo.networks.packing import Unpacking
from ...zoo.storage.state_dicts import digest_of, load_weights
from ...zoo.support.names import unknown
from ..graph.copies import bare, private_copy
from ..graph.example_axes import find_example_axis
from ..graph.folded import Folded
from ..graph.layers import Layer
from ..graph.parallel import detach_merges
from ..graph.precision import FullPrecision
from ..graph.structure import Structure
from ..graph.tracing import CallKey
from ..result import NotApplicable, Undefined
from .batching import at_least_two
from .feature_reading import output_of_named_layer, read_features, readout_of
from .memo import shared
from .model import Context, Model, finite
from .output_labels import output_labels
from .pass_sizes import is_large, rows_in_a_backward_pass, rows_in_a_pass
from .token_points import attention_mask_of, embedded_points, padding_of


def _with_float64(device: torch.device) -> torch.device:
    """The measures need float64, so a model on a device without it, such as Apple's, is measured on the CPU."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except TypeError:
        return torch.device("cpu")
    return device


def _are_close(found: Tensor, expected: Tensor) -> bool:
    scale = float(expected.abs().nan_to_num(0, 0).max())
    return not expected.isfinite().all() or torch.allclose(found, expected, rtol=0, atol=1e-3 * scale + 1e-6)


def check_feature_layer(module: nn.Module, layer: str | None) -> None:
    module = module.module if isinstance(module, Unpacking) else module
    names = [name for name, _ in module.named_modules()]
    if layer is not None and layer not in names:
        raise unknown("feature layer", layer, names)


class Network(Model):
    """A torch module in eval mode and at least float32. Everything here works on copies of it."""

    kind = "networks"

    def __init__(self, module: nn.Module, sample: Sample, context: Context) -> None:
        super().__init__(sample, context)
        self._source, self.packing = bare(module), context.packing
        if isinstance(self._source, Unpacking):
            self._source, self.packing = bare(self._source.module), self._source.packing
        self._context = context
        first = next(self._source.parameters(), sample.x)
        self.device = _with_float64(torch.device(context.device) if context.device else first.device)
        self.dtype = torch.float64 if first.dtype == torch.float64 else torch.float32
        check_feature_layer(self._source, context.features)

    def _fresh(self, state: Mapping[str, Tensor] | None = None, *, trainable: bool = False) -> nn.Module:
        module = private_copy(self._source)
        for parameter in module.parameters():
            parameter.detach_().grad = None
            parameter.requires_grad = trainable and parameter.is_floating_point()
        module.to(self.device)
        # `to` would also cast complex tensors, and drop their imaginary parts.
        cast = module.double if self.dtype == torch.float64 else module.float
        cast()
        module.eval()  # not chained: an override of `train` often returns nothing
        if state is not None:
            load_weights(module, state, "the initial weights")
        return Unpacking(module, self.packing).train(False) if self.packing else module

    @property
    @shared
    def module(self) -> nn.Module:
        """The module as it was given, not folded, with gradients on for all its parameters."""
        return self._fresh(trainable=True)

    @property
    @shared
    def _frozen(self) -> nn.Module:
        return self._fresh()

    @property
    @shared
    def _input_dtype(self) -> torch.dtype:
        with FullPrecision(self.device):
            return input_dtype(self._frozen, self._sample.x[:2].to(self.device), self.dtype)

    def inputs(self, x: Tensor) -> Tensor:
        """`x` on the model's device and in its precision."""
        x = torch.as_tensor(x)
        is_embedded = x.is_floating_point() and x.ndim > self._sample.x.ndim
        return x.to(self.device, self.dtype if is_embedded else self._input_dtype)

    @property
    @shared
    def points(self) -> Tensor:
        """`x`; or for tokens, the embedded sequences, which `scores` and `folded` take as they take `x`."""
        if not any(layer.is_embedding for layer in self.structure.layers):
            if self.packing and not all(field.dtype.is_floating_point for field in self.packing.fields):
                raise NotApplicable("the inputs mix numbers with integers, so there are no points between them")
            return super().points
        return embedded_points(self.folded, self.x, self.packing, self.padding)

    @property
    def padding(self) -> int | None:
        """The token id that pads a sequence, if the module names one."""
        return padding_of(self._source)

    @property
    def takes_a_mask(self) -> bool:
        return "attention_mask" in inspect.signature(self._source.forward).parameters

    @property
    def movable(self) -> Tensor:
        movable = super().movable
        if sequences := self.folded.sequences:
            movable[..., sequences.width :] = 0
        return movable

    def without_padding(self, x: Tensor, values: Tensor) -> Tensor:
        mask = attention_mask_of(x, self.packing, self.folded.sequences)
        if mask is None or values.ndim < 3 or values.shape[:2] != mask.shape:
            return values
        return values * mask.reshape(*mask.shape, *[1] * (values.ndim - 2)).to(values.dtype)

    @property
    @shared
    def x(self) -> Tensor:
        return self.inputs(self._sample.x)

    def spawn_generator(self) -> torch.Generator:
        """A new generator on the model's device, seeded by a draw from `generator`."""
        return torch.Generator(self.device).manual_seed(int(torch.randint(2**62, (), generator=self.generator)))

    @property
    def device_generator(self) -> torch.Generator:
        """For noise too large to send to the device: `generator` on the CPU, and elsewhere one seeded by it."""
        return self.generator if self.device.type == "cpu" else self.spawn_generator()

    @property
    @shared
    def _examples(self) -> Tensor:
        """Five inputs, distinct if there are so many: three to trace, and two to check the trace on."""
        distinct = [0]
        for row in range(1, min(len(self.x), 256)):
            if len(distinct) < 5 and not any(self.x[row].equal(self.x[other]) for other in distinct):
                distinct.append(row)
        return self.x[(distinct * 5)[:5]]

    def _fold(self, module: nn.Module, merged: Mapping[CallKey, Layer] | None = None) -> Folded:
        return Folded(module, self._examples[:3], like=self.folded, merged=merged)

    @property
    @shared
    def folded(self) -> Folded:
        """The network with its batch norms folded. `folded(x, tensors, around)` is one differentiable pass."""
        with torch.no_grad():
            folded = Folded(self._frozen, self._examples[:3])
            # A smaller batch than was traced also exposes outputs that depend on the rest of the batch.
            again, expected = folded(self._examples[:2]), folded.reference[:2]
            if not _are_close(again, expected):
                raise NotApplicable("in eval mode the output is still random, or depends on the rest of the batch")
            if not _are_close(folded(self._examples[3:]), folded.plain_logits(self._examples[3:])):
                raise NotApplicable("the model's layers, as they were traced, do not give its outputs on other inputs")
        return folded

    def trainable(self) -> tuple[list[Tensor], Callable[[], Folded]]:
        """A private copy of the model's own parameters, and a function that folds their current values.

        The folded network is differentiable in the parameters, to any order. They may be changed in place.
        A layer that is a sum of parallel paths, such as one with an adapter, has its merged weights as parameters.
        """
        if any(parameter.is_complex() for parameter in self._source.parameters()):
            raise NotApplicable("the model has complex parameters")
        module = self._fresh(trainable=True)
        merged = detach_merges(module, self._fold(module).structure.merges) if self.structure.merges else {}
        leaves = [part for layer in merged.values() for part in (layer.weight, layer.bias) if part is not None]
        return [p for p in module.parameters() if p.requires_grad] + leaves, lambda: self._fold(module, merged)

    @property
    def structure(self) -> Structure:
        return self.folded.structure

    @property
    @shared
    def layers(self) -> list[Layer]:
        """The linear maps in the order they run, folded. Refuses a network that has weights elsewhere."""
        if self.structure.unknown:
            raise NotApplicable(
                f"{self.structure.unknown[0]} may hold weights that are not a linear layer or convolution"
            )
        if not self.structure.layers:
            raise NotApplicable("the model has no linear layer or convolution")
        for tensor in self.folded.tensors:
            finite(tensor, "the weights")
        return self.structure.layers

    @property
    def weights(self) -> list[Tensor]:
        """The folded kernel of each layer, W₁…W_d."""
        return [layer.weight for layer in self.layers]

    @property
    def tensors(self) -> list[Tensor]:
        """The folded weights and biases, each once, as `scores` and `folded` take them."""
        return self.folded.tensors if self.layers else []

    @property
    @shared
    def initial_weights(self) -> list[Tensor]:
        """`weights` before training."""
        expected = [weight.shape for weight in self.weights]
        if self._context.init is None:
            raise NotApplicable("the initial weights were not given")
        with torch.no_grad():
            weights = [layer.weight for layer in self._fold(self._fresh(self._context.init)).structure.layers]
        if [weight.shape for weight in weights] != expected:
            raise NotApplicable("the model ran different layers before training")
        return [finite(weight, "the initial weights") for weight in weights]

    @property
    def parameter_count(self) -> int:
        """Of the module's parameters, without those of submodules that never run."""
        if packed := self.folded.checks.packed:
            raise NotApplicable(f"{packed[0]} does not show its weights")
        if not self.structure.merges:
            return self.folded.parameter_count
        own, merged = self._frozen.parameters(), self.trainable()[0]
        return self.folded.parameter_count - sum(p.numel() for p in own) + sum(p.numel() for p in merged)

    @property
    @shared
    def fingerprint(self) -> str:
        return digest_of(self._source.state_dict())

    @property
    @shared
    def batch_size(self) -> int:
        return rows_in_a_pass(self.folded, self.device)

    @property
    def gradient_batch_size(self) -> int:
        """How many inputs to differentiate at once: a backward pass keeps every activation."""
        return rows_in_a_backward_pass(self.folded, self.device)

    @property
    def is_large(self) -> bool:
        return is_large(self.folded)

    @torch.no_grad()
    def scores(self, x: Tensor, tensors: Sequence[Tensor] | None = None) -> Tensor:
        """Logits without gradients; `tensors` stands in for `folded.tensors`."""
        logits = [self.folded(batch, tensors) for batch in self.batches(at_least_two(self.inputs(x)))]
        return finite(torch.cat(logits)[: len(x)], "the model's outputs")

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features of one batch, both differentiable."""
        return self._embed(x, self._context.features)

    def classifier_input(self, x: Tensor) -> Tensor:
        """What the last linear layer reads, which is the features unless another layer was named."""
        return self._embed(x, None)[1]

    def _embed(self, x: Tensor, layer: str | None) -> tuple[Tensor, Tensor]:
        if layer is None:
            return read_features(self.folded, x)
        return self.folded(x), output_of_named_layer(self.folded, self._named(layer), x, self._output_axis(layer))

    def _named(self, layer: str) -> nn.Module:
        inner = self._frozen.module if isinstance(self._frozen, Unpacking) else self._frozen
        return inner.get_submodule(layer.replace("._orig_mod", ""))

    @shared
    def _output_axis(self, layer: str) -> int:
        """The example axis of a named submodule's output, which need not be the input of any step."""
        with torch.no_grad():
            two, three = (output_of_named_layer(self.folded, self._named(layer), self._examples[:n]) for n in (2, 3))
        if (axis := find_example_axis(two, three)) is None or two.shape[axis] != 2:
            raise NotApplicable("the features have no axis for the examples; name another feature layer")
        return axis

    @property
    def classifier(self) -> Layer:
        """The last linear layer, whose inputs are the features."""
        if (layer := readout_of(self.folded).layer) is None:
            raise NotApplicable("the model's last weights are not a linear layer's")
        return layer

    @property
    @shared
    def _train_pass(self) -> tuple[Tensor, Tensor | NotApplicable]:
        try:
            with torch.no_grad():
                logits, features = zip(*map(self.embed, self.batches(self.x)), strict=True)
        except NotApplicable as no_features:
            return self.scores(self.x), no_features
        return finite(torch.cat(logits), "the model's outputs"), torch.cat(features)

    @property
    def logits(self) -> Tensor:
        """Of the training inputs, with any final softmax stripped. One logit z becomes (0, z)."""
        return self._train_pass[0]

    @property
    def features(self) -> Tensor:
        """Of the training inputs: what the last linear layer reads, or the named layer's output."""
        if isinstance(features := self._train_pass[1], NotApplicable):
            raise features
        return features

    @property
    @shared
    def classifier_inputs(self) -> Tensor:
        """Of the training inputs: what the last linear layer reads, whichever layer was named."""
        if self._context.features is None:
            return self.features
        with torch.no_grad():
            return torch.cat([self.classifier_input(batch) for batch in self.batches(self.x)])

    @property
    def train_scores(self) -> Tensor:
        return self.logits

    @property
    def predictions(self) -> Tensor:
        return self.logits.argmax(1)

    @property
    @shared
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)

    @property
    def classes(self) -> int:
        return self.folded.reference.shape[1]

    @property
    @shared
    def labels(self) -> np.ndarray:
        return output_labels(self._source, self.classes, self._sample.names, self._context.class_names)

    def class_numbers(self, labels: np.ndarray) -> Tensor:
        if len(strangers := np.setdiff1d(labels, self.labels)):
            raise Undefined(f"the label {strangers[0]} matches no output of the model")
        order = self.labels.argsort()
        return torch.from_numpy(order[np.searchsorted(self.labels, labels, sorter=order)])
