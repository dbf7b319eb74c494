"""Networks and classifiers as people really write them give the values of their plain forms."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torchvision.ops import FrozenBatchNorm2d

from gapbench.measures import evaluate, registered
from gapbench.zoo.networks.vision import VISION
from gapbench.zoo.support.errors import InputError
from tiny import Opaque, blobs, fit, trained, value, view

BUDGET = 0.01
EVERY = [name for name in registered() if name != "noise"]
# These are defined on the model's own parameters, which a reparametrisation changes.
OF_PARAMETERS = ("parameter_count", "hessian", "sharpness", "gradient_", "and_size")


def measured(model, x, y, measures=EVERY, **settings):
    table = evaluate(model, x, y, measures, **{"budget": BUDGET} | settings)
    assert table[table.status == "error"].reason.to_dict() == {}
    assert (table.reason[table.status != "ok"] != "").all()
    assert table.value.notna().equals(table.status == "ok")
    return table


def assert_same(table, plain, rel=2e-3):
    assert table.status.to_dict() == plain.status.to_dict()
    assert table.value.dropna().to_dict() == pytest.approx(plain.value.dropna().to_dict(), rel=rel, abs=1e-7)


class Wrapped(nn.Module):
    def __init__(self, inner, finish):
        super().__init__()
        self.inner, self.finish = inner, finish

    def forward(self, x):
        return self.finish(self.inner(x))


class Rewritten(nn.Module):
    """The MLP with its layers declared backwards, a layer that never runs, and another way to write ReLU."""

    def __init__(self, mlp, relu):
        super().__init__()
        self.c, self.unused, self.b, self.a, self.relu = mlp[4], nn.Linear(9, 9), mlp[2], mlp[0], relu

    def forward(self, x):
        return self.c(self.relu(self.b(self.relu(self.a(x)))))


def relu_as_a_statement(x):
    x.relu_()
    return x


@pytest.fixture(scope="module")
def plain():
    module, x, y, _ = trained("mlp")
    return measured(module, x, y)


@pytest.mark.parametrize(
    "finish",
    [
        nn.Softmax(1),
        lambda z: F.log_softmax(z, -1),
        lambda z: z.softmax(1).log(),
        lambda z: (z.softmax(1) + 1e-8).log(),
        lambda z: (z, z.sum()),
        lambda z: SimpleNamespace(logits=z),
        lambda z: {"logits": z},
    ],
)
def test_any_form_of_output(plain, finish):
    module, x, y, _ = trained("mlp")
    assert_same(measured(Wrapped(module, finish), x, y), plain)


@pytest.mark.parametrize("relu", [nn.ReLU(inplace=True), F.relu, torch.relu, relu_as_a_statement])
def test_any_form_of_relu_with_unused_and_frozen_layers(plain, relu):
    module, x, y, _ = trained("mlp")
    rewritten = Rewritten(copy.deepcopy(module).requires_grad_(False), relu)
    # Random draws over the parameters follow their order, so those measures agree only within their errors.
    keep = [name for name in EVERY if not any(part in name for part in OF_PARAMETERS[1:])]
    assert_same(measured(rewritten, x, y).loc[keep], plain.loc[keep])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("change", [parametrizations.weight_norm, nn.utils.weight_norm, "prune"])
def test_effective_weights(change):
    module, x, y, _ = trained("mlp")
    changed, plain = copy.deepcopy(module), copy.deepcopy(module)
    prune.l1_unstructured(changed[2], "weight", 0.1) if change == "prune" else change(changed[2])
    plain[2].weight.data = changed[2].weight.detach().clone()
    keep = [name for name in EVERY if not any(part in name for part in OF_PARAMETERS)]
    assert_same(measured(changed, x, y).loc[keep], measured(plain, x, y, keep))


def test_a_tied_tensor_is_held_once_and_used_twice():
    layer = nn.Linear(6, 6)
    twin = nn.Linear(6, 6)
    twin.weight = layer.weight
    x, y = blobs()
    network = view(nn.Sequential(layer, nn.ReLU(), layer, nn.ReLU(), twin), x, y)
    assert (len(network.layers), len(network.folded.tensors), network.parameter_count) == (3, 3, 36 + 6 + 6)


def test_a_product_and_a_sum_are_a_linear_layer():
    class ByHand(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.w, self.b = nn.Parameter(layer.weight.detach().T.clone()), layer.bias

        def forward(self, x):
            return x @ self.w + self.b

    module, x, y, _ = trained("mlp")
    by_hand = nn.Sequential(*(ByHand(part) if isinstance(part, nn.Linear) else part for part in module))
    names = ["norms", "spectral", "geometric_complexity", "cdnv"]
    assert_same(measured(by_hand, x, y, names), measured(module, x, y, names))


def test_a_batch_norm_before_its_layer_is_a_layer_itself():
    norm, (x, y) = nn.BatchNorm1d(6, eps=1e-12), blobs()
    norm.running_var.fill_(1 / 4)
    module = nn.Sequential(norm, nn.ReLU(), nn.Linear(6, 3))
    expected = np.log(2 * torch.linalg.matrix_norm(module[2].weight, 2).item())
    assert value(module, x, y, "log_spectral_product") == pytest.approx(expected, abs=1e-5)


def test_one_logit_is_two_classes():
    x, y = blobs(classes=2)
    two, _ = fit(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2)), x, y)
    one = nn.Sequential(two[0], two[1], nn.Linear(8, 1))
    for part in ("weight", "bias"):
        getattr(one[2], part).data = getattr(two[2], part).diff(dim=0).detach()
    names = ["margin", "region_count", "training_loss", "input_margin", "cdnv"]
    assert_same(measured(Wrapped(one, lambda z: z.sigmoid().squeeze(1)), x, y).loc[names], measured(two, x, y, names))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    module, x, y, _ = trained("mlp")
    module, x = copy.deepcopy(module).to(dtype), x.to(dtype)
    table, as_float = measured(module, x, y), measured(copy.deepcopy(module).float(), x.float(), y)
    exact = table.index[(table.stderr == 0) & (as_float.stderr == 0)]
    assert_same(table.loc[exact], as_float.loc[exact], rel=1e-2)
    assert next(module.parameters()).dtype == dtype


def test_a_model_in_training_is_measured_in_eval_mode_and_left_as_it_was():
    module, x, y, init = trained("residual")
    busy = copy.deepcopy(module).train()
    busy.head.bias.requires_grad_(False)
    busy.head.weight.grad = torch.ones_like(busy.head.weight)
    state, inputs = copy.deepcopy(busy.state_dict()), x.clone()
    generators = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    with torch.inference_mode():
        table = measured(busy, x, y, init=init)
    assert_same(table, measured(module, x, y, init=init), rel=1e-9)
    assert all(part.training for part in busy.modules()) and not busy.head.bias.requires_grad
    assert (busy.head.weight.grad == 1).all() and busy.depthwise.weight.grad is None
    torch.testing.assert_close((busy.state_dict(), x), (state, inputs), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generators[0]) and random.getstate() == generators[2]
    assert np.array_equal(np.random.get_state()[1], generators[1])


def test_attention_works_for_everything_but_the_piecewise_linear_measures():
    module, x, y, init = trained("attention")
    table = measured(module, x, y, init=init)
    names = ["hessian_trace", "hessian_top_eigenvalue", "geometric_complexity", "log_spectral_product", "pacbayes_init"]
    assert (table.status[names] == "ok").all()
    assert "attention" in table.reason["region_count_exact"]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(9, 4), nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, tokens):
        return self.head(self.lstm(self.embed(tokens))[0][:, -1])


def test_tokens_and_recurrences():
    torch.manual_seed(0)
    x = torch.randint(9, (40, 5))
    y = (x[:, -1] > 4).long()
    table = measured(fit(Recurrent(), x, y, steps=40)[0], x, y)
    assert set(table.status[["margin", "cdnv", "region_count", "hessian_top_eigenvalue"]]) == {"ok"}
    assert "lstm in 'lstm'" in table.reason["frobenius_norm"]


def test_compiled_code_has_outputs_but_no_layers(plain):
    module, x, y, _ = trained("mlp")
    table = measured(Opaque(copy.deepcopy(module)), x, y)
    assert table.value["margin"] == pytest.approx(plain.value["margin"])
    assert "compiled" in table.reason["frobenius_norm"]


def test_nan_weights_have_no_values():
    module, x, y, init = trained("mlp")
    broken = copy.deepcopy(module)
    broken[2].weight.data[0, 0] = torch.nan
    table = measured(broken, x, y, init=init)
    assert table.index[table.status == "ok"].tolist() == ["parameter_count", "inverse_training_size"]
    assert "not finite" in table.reason["region_count"]


def test_randomness_in_eval_mode_is_refused():
    module, x, y, _ = trained("mlp")
    assert "random" in measured(Wrapped(module, lambda z: F.dropout(z, 0.5)), x, y, ["margin"]).reason["margin"]


@pytest.mark.parametrize("names", [["ant", "bee", "cow"], [1, 2, 3], [-5, 0, 70]])
def test_labels_that_are_not_class_numbers(plain, names):
    module, x, y, _ = trained("mlp")
    labels = np.array(names)[y]
    assert_same(measured(module, x, labels, ["margin", "cdnv"]), plain.loc[["margin", "cdnv"]])
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(x, labels)
    assert value(tree, x, labels, "train_error") == pytest.approx(1 - tree.score(x, labels))


def test_labels_that_cannot_be_matched_are_undefined():
    module, x, y, _ = trained("mlp")
    table = measured(module, x, np.array(["a", "b", "b"])[y], ["margin", "region_count"])
    assert table.status.tolist() == ["undefined", "ok"] and "3 outputs" in table.reason["margin"]


def test_a_thousand_classes():
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, 1000)), 9 * torch.randn(150, 6)
    table = measured(module, x, module(x).argmax(1))
    assert (table.status[["margin", "region_count", "geometric_complexity", "pacbayes_flatness"]] == "ok").all()


@pytest.mark.parametrize(
    "classifier",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        KNeighborsClassifier(),
        SVC(),
        HistGradientBoostingClassifier(max_iter=3),
    ],
    ids=["pipeline", "knn", "svm", "boosting"],
)
def test_any_classifier(classifier):
    x, y = (part.numpy() for part in blobs())
    table = measured(classifier.fit(x, y), x, y)
    assert (table.status[["region_count", "region_count_2d", "margin", "fragmentation"]] == "ok").all()
    assert table.value["train_error"] == pytest.approx(1 - classifier.score(x, y))
    assert (table.status["output_entropy"] == "ok") == hasattr(classifier, "predict_proba")


def test_a_pipeline_on_text_columns_has_margins_and_segments_between_its_encoded_rows():
    x = pd.DataFrame({"colour": ["red", "blue"] * 10, "size": np.arange(20.0)})
    y = x["colour"] == "red"
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"])), LogisticRegression()).fit(x, y)
    table = measured(pipeline, x, y)
    assert table.value["margin"] == pytest.approx(np.ptp(pipeline.predict_proba(x)[0]), abs=1e-3)
    assert 1 < table.value["region_count"] < 2


def test_a_loader_is_read_once():
    class Counting(DataLoader):
        passes = 0

        def __iter__(self):
            Counting.passes += 1
            return super().__iter__()

    module, x, y, _ = trained("mlp")
    loader = Counting(TensorDataset(x, y), batch_size=50, shuffle=True, drop_last=True)
    both = measured(module, loader, None, ["margin", "inverse_margin", "training_loss"])
    assert Counting.passes == 1
    assert measured(module, loader, None, ["training_loss"]).value.iloc[0] == both.value["training_loss"]


def test_the_order_of_measures_does_not_matter(plain):
    module, x, y, _ = trained("mlp")
    assert_same(measured(module, x, y, EVERY[::-1]).loc[EVERY], plain, rel=1e-9)


def test_a_named_feature_layer():
    module, x, y, _ = trained("mlp")
    torch.testing.assert_close(view(module, x, y, features="1").features, module[:2](x).detach())
    with pytest.raises(InputError, match="unknown feature layer"):
        evaluate(module, x, y, ["cdnv"], features="body")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x[:, :4], y, None), "cannot run on inputs of shape"),
        (lambda x, y: (x, y[:9], None), "9 labels"),
        (lambda x, y: (x, y + 0.5, None), "fractions"),
        (lambda x, y: (x, y, {"weight": x}), "do not match the model"),
    ],
)
def test_wrong_inputs_name_their_cause(change, message):
    module, x, y, _ = trained("mlp")
    x, y, init = change(x, y)
    with pytest.raises(InputError, match=message):
        evaluate(module, x, y, ["distance_from_init"], init)


class SequenceFirst(nn.Module):
    def __init__(self, inner, first):
        super().__init__()
        self.inner, self.first = inner, first

    def forward(self, x):
        steps = torch.stack([x, 2 * x], 0 if self.first else 1)
        return self.inner(steps).mean(0 if self.first else 1)


def test_features_of_a_sequence_first_model():
    module, x, y, _ = trained("mlp")
    assert_same(*(measured(SequenceFirst(module, first), x, y, ["collapse"]) for first in (True, False)))


def test_a_named_layer_gives_its_own_output_and_not_its_batch_norms():
    module, x, y, _ = trained("residual")
    torch.testing.assert_close(view(module, x, y, features="stem.0").features, module.stem[0](x).flatten(1).detach())


def test_a_frozen_batch_norm_a_dropout_or_a_logging_hook_do_not_stop_folding():
    module, x, y, _ = trained("residual")
    changed, frozen = copy.deepcopy(module), FrozenBatchNorm2d(4)
    frozen.load_state_dict(module.norm.state_dict())
    changed.norm, changed.stem[1] = frozen, nn.Sequential(nn.Dropout(), changed.stem[1])
    changed.depthwise.register_forward_hook(lambda _, __, output: [].append(output.detach().mean()))
    names = ["frobenius_norm", "log_spectral_product", "path_norm", "margin"]
    assert_same(measured(changed, x, y, names), measured(module, x, y, names))


class Functional(nn.Module):
    """Uses one weight twice, the second time transposed, in the way that `run` says."""

    def __init__(self, run):
        super().__init__()
        self.weight, self.run = nn.Parameter(torch.eye(3, 6) + torch.ones(3, 6).triu(2)), run

    def forward(self, x):
        return F.linear(self.run(x, self.weight).relu(), self.weight.t())[:, :3]


@pytest.mark.parametrize(
    "run",
    [
        lambda x, w: F.linear(x, w.type_as(x)),
        lambda x, w: F.linear(x.half(), w.to(torch.float16)),
        torch.autocast("cpu")(F.linear),
    ],
    ids=["cast", "half", "autocast"],
)
def test_casts_inside_the_model_and_a_transposed_tie(run):
    x, y = blobs()
    network, plain = view(Functional(run), x, y), Functional(F.linear)
    assert (len(network.layers), len(network.folded.tensors)) == (2, 1)
    torch.testing.assert_close(network.scores(x, [2 * network.folded.tensors[0]]), 4 * plain(x).detach())


@pytest.mark.parametrize(
    "run",
    [
        torch.no_grad()(F.linear),
        lambda x, w: F.linear(x, w).detach(),
        lambda x, w: checkpoint(F.linear, x, w, use_reentrant=False),
    ],
    ids=["no_grad", "detach", "checkpoint"],
)
def test_gradients_that_the_model_blocks_are_refused(run):
    table = measured(
        Functional(run), *blobs(), ["margin", "geometric_complexity", "hessian_top_eigenvalue", "worst_case_sharpness"]
    )
    assert table.status.tolist() == ["ok"] + ["not_applicable"] * 3


def test_wrappers_are_removed_and_a_replaced_forward_is_refused():
    module, x, y, init = trained("mlp")
    assert value(nn.DataParallel(module), x, y, "margin", init) == pytest.approx(value(module, x, y, "margin"))
    patched = copy.deepcopy(module)
    original = patched.forward
    patched.forward = lambda x: original(x)
    assert "replaced" in measured(patched, x, y, ["hessian_trace"]).reason.iloc[0]


def test_dummy_columns_are_numbers_and_categories_are_not_points():
    x = pd.DataFrame({"size": np.arange(20.0) % 4, "red": [True, False] * 10})
    assert value(DecisionTreeClassifier().fit(x, x.red), x, x.red, "leaf_count") == 2
    encoded = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(x, x.red)
    assert "refuses points" in measured(encoded, x, x.red).reason["region_count"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "mobilenet", "vit"])
def test_torchvision_models(name):
    torch.manual_seed(0)
    x, y = blobs(24, (3, 16, 16))
    module, init = fit(
        VISION[name]((3, 16, 16), 3, **{"width": 64, "depth": 2} if name == "vit" else {}), x, y, 40, 1e-3
    )
    torch.optim.swa_utils.update_bn([x], module)  # after so few steps, the running statistics are far behind
    table = measured(module, x, y, init=init)
    assert (
        table.status[["region_count", "log_spectral_product", "pacbayes_init", "hessian_trace", "nc3"]] == "ok"
    ).all()
