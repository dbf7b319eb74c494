import random

import numpy as np
import pytest

from gapbench.zoo.data.datasets import BUILT_IN
from gapbench.zoo.spec import built_in_zoos, read_zoo
from gapbench.zoo.support.errors import InputError
from gapbench.zoo.support.suites import SUITES
from gapbench.zoo.zoo import Zoo

SPEC = """\
data = "digits"

[[grid]]
model = "mlp"
width = [8, 16]
lr = [0.1, 0.01]
train_size = 64
seeds = 2

[[grid]]
model = "sklearn.tree.DecisionTreeClassifier"
max_depth = [2, "None"]
"""


@pytest.fixture
def opened(tmp_path):
    def open_zoo(text, name="mine.toml"):
        (tmp_path / name).write_text(text, "utf-8")
        zoo = Zoo(read_zoo(tmp_path / name))
        zoo.check(zoo.groups)
        return zoo

    return open_zoo


def ids(zoo):
    return {member.id for group in zoo.groups for member in group.members}


def test_lists_are_axes(opened):
    zoo = opened(SPEC)
    assert zoo.spec.axes == ["model", "width", "lr", "train_size", "max_depth"] and len(ids(zoo)) == 10
    assert zoo.groups[-1].blueprint.build().max_depth is None


def test_ids_follow_content_and_not_order_or_name(opened):
    reordered = "\ufeff" + SPEC.replace("[8, 16]", "[16, 8]").replace(
        "train_size = 64\nseeds = 2", "seeds = [1, 0]\ntrain_size = 64"
    )
    assert ids(opened(reordered, "other.toml")) == ids(opened(SPEC))
    assert len(ids(opened(SPEC.replace("0.01", "0.02"))) & ids(opened(SPEC))) == 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("width", "widht", "'widht'. Did you mean 'width'"),
        ("lr =", "weight_decy =", "Did you mean 'weight_decay'"),
        ("data =", "dataa =", "Did you mean 'data'"),
        ("digits", "digit", "Did you mean 'digits'"),
        ('"mlp"', '"resnet81"', "Did you mean 'resnet"),
        ("DecisionTreeClassifier", "DecisionTreeClasifier", "Did you mean 'sklearn.tree.DecisionTreeClassifier'"),
        ("0.01", '"fast"', "lr: should be a valid number, not 'fast'"),
        ("0.01", "-1", "lr: should be greater than 0"),
        ("0.01", "0.1", "no value twice"),
        ("64", "6400", "train_size: 6400 is more than the 1000 rows"),
        ("[2,", "[-2,", "max_depth"),
        ("[8,", '["wide",', "cannot be built"),
        ("seeds = 2", "seeds = 2\nkeep_epochs = [99]", "no epoch 99"),
        ("seeds = 2", "seeds = 2\nseeds = 3", "line 9"),
        ("data =", 'name = "../up"\ndata =', "cannot name a zoo"),
        ("data =", 'name = "resnet"\ndata =', "built-in zoo"),
    ],
)
def test_mistakes_are_named_before_training(opened, old, new, message):
    with pytest.raises(InputError, match=message):
        opened(SPEC.replace(old, new, 1))


def test_a_huge_grid_is_refused_by_its_size_alone(opened):
    axes = "".join(f"axis{i} = {list(range(50))}\n" for i in range(20))
    with pytest.raises(InputError, match="the limit is 100,000"):
        opened(f'data = "digits"\n[[grid]]\nmodel = "mlp"\n{axes}')
    with pytest.raises(InputError, match="1 MiB"):
        opened("#" * 2**21)


def test_malformed_specs_give_a_zoo_or_a_clear_error(opened):
    values = [
        "0",
        "-1",
        "1.5",
        "nan",
        "inf",
        "true",
        '""',
        '"x"',
        "[]",
        "[[]]",
        "[1, [2]]",
        "{}",
        "{a = 1}",
        "2027-01-01",
        "[1, true]",
        '"None"',
    ]
    keys = [
        "model",
        "width",
        "depth",
        "lr",
        "seeds",
        "classes",
        "keep_epochs",
        "batch_size",
        "data",
        "grid",
        "version",
        "name",
        "train_size",
    ]
    refused = 0
    for seed in range(300):
        generator, lines = random.Random(seed), SPEC.splitlines()
        at = generator.randrange(len(lines))
        lines[at] = generator.choice(
            [
                f"{generator.choice(keys)} = {generator.choice(values)}",
                f"{lines[at].partition('=')[0]}= {generator.choice(values)}",
                lines[at][: generator.randrange(len(lines[at]) + 1)],
            ]
        )
        try:
            assert ids(opened("\n".join(lines)))
        except InputError as error:
            refused += len(str(error)) > 10
    assert refused > 200


def test_every_built_in_zoo_reads_and_belongs_to_a_suite():
    assert set(built_in_zoos()) == {name for suite in SUITES.values() for name in suite}
    models = {name: sum(len(c.seeds) for c in read_zoo(name).configurations) for name in built_in_zoos()}
    assert sum(models[name] for name in SUITES["default"]) >= 200


def test_the_halves_of_the_atlas_share_no_data_and_each_task_moves_one_setting_at_a_time():
    first, second = ([read_zoo(name) for name in SUITES[half]] for half in ("atlas_first", "atlas_second"))
    assert not {spec.data.name for spec in first} & {spec.data.name for spec in second}
    for spec in first + second:
        base, *others = (one.written for one in spec.configurations)
        assert all(sum(repr(base[key]) != repr(other[key]) for key in base) == 1 for other in others), spec.name


def test_the_classes_of_waveform_are_mixtures_of_two_waves():
    (x, y), _ = BUILT_IN["waveform"](None)
    waves = [np.interp(np.arange(1, 22), [peak - 6, peak, peak + 6], [0, 6, 0]) for peak in (11, 15, 7)]
    for label, (a, b) in enumerate([(0, 1), (0, 2), (1, 2)]):
        assert np.corrcoef(x[y == label, 0].mean(0), waves[a] + waves[b])[0, 1] > 0.999
