"""Networks that compute one function in different ways give one value, or a reason."""

import copy
import random
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gapbench.measures import evaluate, registered
from tiny import Opaque, blobs, fit, trained

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

# These are defined on the model's own parameters, which a rewrite changes.
OF_PARAMETERS = ("parameter_count", "hessian", "sharpness", "gradient_", "noise", "and_size")
MEASURES = [name for name in registered() if not any(part in name for part in OF_PARAMETERS)]


class Made(nn.Module):
    """A function of the input and of some modules or tensors."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts) if parts and torch.is_tensor(parts[0]) else nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def linear(weight, bias=None):
    layer = nn.Linear(*weight.T.shape, bias=bias is not None)
    layer.weight = nn.Parameter(weight.detach().clone())
    layer.bias = None if bias is None else nn.Parameter(bias.detach().clone())
    return layer


def with_adapter(layer):
    down, up = torch.randn(2, layer.in_features), torch.randn(layer.out_features, 2)
    base = linear(layer.weight - 0.25 * up @ down, layer.bias)
    return Made(lambda x, base, a, b: base(x) + b(a(F.dropout(x, 0.1, False))) * 0.25, base, linear(down), linear(up))


def as_mean_of_two(layer):
    apart = torch.randn_like(layer.weight)
    halves = [linear(layer.weight + sign * apart, layer.bias) for sign in (1, -1)]
    return Made(lambda x, a, b: (a(x) + b(x)) / 2, *halves)


def by_hand(function):
    return lambda layer: Made(function, layer.weight.detach().clone(), layer.bias.detach().clone())


class Rectifier(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.relu()

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0] > 0)


LAYERS = {
    "adapter": with_adapter,
    "mean of two": as_mean_of_two,
    "gain": lambda layer: Made(lambda x, own: own(x) / 4, linear(4 * layer.weight, 4 * layer.bias)),
    "wrapped": lambda layer: nn.Sequential(nn.Identity(), nn.Dropout(), layer),
    "einsum": by_hand(lambda x, w, b: torch.einsum("bi,oi->bo", x, w) + b),
    "transposed": by_hand(lambda x, w, b: (w @ x.T).T + b),
    "product": by_hand(lambda x, w, b: x @ w.T + b),
}
HIDING = {
    "opaque": Opaque,
    "opaque branch": lambda layer: Made(lambda x, a, b: (a(x) + b(x)) / 2, layer, Opaque(copy.deepcopy(layer))),
}
ACTIVATIONS = {
    "clamp": lambda: Made(lambda x: x.clamp(min=0)),
    "custom function": lambda: Made(Rectifier.apply),
    "opaque relu": lambda: Opaque(nn.ReLU()),
    "by its sign": lambda: Made(lambda x: x * (x > 0)),
}
ENDINGS = {
    "softmax": lambda z: z.softmax(1),
    "exp over sum": lambda z: z.exp() / z.exp().sum(1, keepdim=True),
    "less logsumexp": lambda z: z - z.logsumexp(1, keepdim=True),
    "floored": lambda z: z.softmax(1).clamp(min=1e-30),
    "mean of softmaxes": lambda z: (z.softmax(1) + z.softmax(-1)) / 2,
    "in a dict": lambda z: {"logits": z},
}


def measured(module):
    _, x, y, _ = trained("mlp")
    return evaluate(module.eval(), x, y, MEASURES, budget=0.01)


@pytest.fixture(scope="module")
def plain():
    return measured(trained("mlp")[0])


def wrong_or_failed(table, plain):
    allowed = 2e-3 * plain.value.abs() + 4 * (plain.stderr + table.stderr) + 1e-6
    is_wrong = (table.status == "ok") & ~((table.value - plain.value).abs() <= allowed)
    return table.assign(plain=plain.value)[is_wrong | (table.status == "error")].to_dict("index")


@pytest.mark.parametrize("seed", [*range(16), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(16, 200))])
def test_random_rewrites_give_the_same_value_or_a_refusal(plain, seed):
    draw, applied, parts = random.Random(seed), [], []
    torch.manual_seed(seed)
    for part in copy.deepcopy(trained("mlp")[0]):
        is_layer = isinstance(part, nn.Linear)
        rewrites = (LAYERS | HIDING if seed % 4 == 0 else LAYERS) if is_layer else ACTIVATIONS
        if draw.random() < (0.7 if is_layer else 0.25):
            applied.append(draw.choice(list(rewrites)))
            part = rewrites[applied[-1]](part) if is_layer else rewrites[applied[-1]]()
        parts.append(part)
    if draw.random() < 0.7:
        applied.append(draw.choice(list(ENDINGS)))
        parts.append(Made(ENDINGS[applied[-1]]))
    table = measured(nn.Sequential(*parts))
    assert wrong_or_failed(table, plain) == {}, applied
    assert set(table.status[["train_error", "training_loss", "margin", "region_count"]]) == {"ok"}, applied


@pytest.mark.parametrize("name", ["clamp", "by its sign", "after a sum"])
def test_an_activation_that_is_written_by_hand_does_not_shift_the_hidden_layer(name):
    module = copy.deepcopy(trained("mlp")[0])
    module[1] = ACTIVATIONS.get(name, lambda: Made(lambda x: (x + x.flip(1)).clamp(min=0)))()
    statuses = measured(module).status[["hidden_margin", "k_variance_margin", "local_complexity"]]
    assert set(statuses) == {"not_applicable"}


@pytest.mark.parametrize("name", ["adapter", "mean of two", "gain", "wrapped", "product"])
def test_parallel_paths_and_gains_lose_no_measure(plain, name):
    parts = [LAYERS[name](part) if isinstance(part, nn.Linear) else part for part in copy.deepcopy(trained("mlp")[0])]
    table = measured(nn.Sequential(*parts))
    assert wrong_or_failed(table, plain) == {} and table.status.to_dict() == plain.status.to_dict()


def test_a_custom_function_passes_gradients_unless_they_are_made_up(plain):
    class Sign(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.sign())
        backward = staticmethod(lambda context, gradient: gradient)

    first, _, *rest = trained("mlp")[0]
    table = measured(nn.Sequential(first, Made(Rectifier.apply), *rest))
    assert table.value["geometric_complexity"] == pytest.approx(plain.value["geometric_complexity"], rel=1e-4)
    assert "sign in '1'" in measured(nn.Sequential(first, Made(Sign.apply), *rest)).reason["geometric_complexity"]


def test_batch_norm_called_directly():
    x, y = blobs()
    module, _ = fit(nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)), x, y, 20)

    def normalise(x, norm):
        return torch.batch_norm(
            x, norm.weight, norm.bias, norm.running_mean, norm.running_var, False, 0, norm.eps, False
        )

    direct = measured(nn.Sequential(module[0], Made(normalise, module[1]), *module[2:]))
    expected = measured(module)
    assert wrong_or_failed(direct, expected) == {} and direct.status.to_dict() == expected.status.to_dict()


def test_soft_voting_and_complex_buffers_are_the_model_as_given():
    module, x, y, _ = trained("mlp")
    other = fit(nn.Linear(6, 3), x, y, 20)[0]
    voting = Made(lambda x, a, b: (a(x).softmax(1) + b(x).softmax(1)) / 2, module, other)

    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turn", torch.polar(torch.ones(3), torch.tensor([1.0, 2.0, 3.0])))

        def forward(self, x):
            return torch.view_as_real(torch.view_as_complex(x.reshape(-1, 3, 2)) * self.turn).flatten(1)

    turned = fit(nn.Sequential(Rotary(), nn.Linear(6, 3)), x, y, 20)[0]
    for model, logits in ((voting, voting(x).log()), (turned, turned(x))):
        loss = evaluate(model, x, y, ["training_loss"]).value.item()
        assert loss == pytest.approx(F.cross_entropy(logits, y).item(), rel=1e-4)


def test_the_features_of_a_cosine_head_are_its_input_at_unit_length():
    module, x, y, _ = trained("mlp")
    head = Made(lambda h, w: 10 * F.cosine_similarity(h[:, None], w[None], dim=2), module[4].weight.detach().clone())
    written_out = nn.Sequential(module[:4], Made(F.normalize), module[4])
    found, expected = (evaluate(m, x, y, ["cdnv"]).value.item() for m in (nn.Sequential(module[:4], head), written_out))
    assert found == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_quantized_layers_are_named(plain):
    table = measured(torch.ao.quantization.quantize_dynamic(copy.deepcopy(trained("mlp")[0]), {"2"}))
    for name in ("frobenius_norm", "geometric_complexity", "nc1"):
        assert "quantized layer '2'" in table.reason[name]


def test_the_callers_settings_and_a_lock_change_nothing(plain):
    def with_flags(x, inner):
        with torch.backends.cudnn.flags(enabled=False):
            return inner(x)

    module = Made(with_flags, trained("mlp")[0])
    module.lock = threading.Lock()
    torch.set_float32_matmul_precision("high")
    torch.set_default_device("meta")
    try:
        table = measured(module)
        assert torch.get_float32_matmul_precision() == "high" and torch.get_default_device().type == "meta"
    finally:
        torch.set_default_device(None)
        torch.set_float32_matmul_precision("highest")
    assert wrong_or_failed(table, plain) == {} and table.status.to_dict() == plain.status.to_dict()
