"""Zoos over tables with words and empty cells."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import KFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from gapbench.bench import Settings, run
from gapbench.reports import score_zoos
from gapbench.zoo.data.encoding import Encoding
from gapbench.zoo.data.tabular import read_labelled, table_rows
from gapbench.zoo.spec import parse_zoo
from gapbench.zoo.support.errors import InputError
from gapbench.zoo.zoo import Zoo

SPEC = """\
data = { name = "people.csv", label = "bought" }
[[grid]]
model = "tree"
max_depth = [1, 2, 4, 8]
min_samples_leaf = [1, 10]
"""


def people(rows=300):
    draw = np.random.default_rng(0)
    age, town = draw.normal(40, 10, rows).round(1), draw.choice(["Köln", "Paris, TX", "Lyon"], rows)
    bought = np.where(age + 10 * (town == "Lyon") + draw.normal(0, 10, rows) > 43, "yes", "no")
    return pd.DataFrame({"age": np.where(draw.random(rows) < 0.1, np.nan, age), "town": town, "bought": bought})


def test_a_spreadsheets_file_gives_the_results_of_a_clean_one(tmp_path, in_process):
    forms = {"clean": {}, "sheet": {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}}
    tables = []
    for name, form in forms.items():
        (folder := tmp_path / name).mkdir()
        people().to_csv(folder / "people.csv", index=False, **form)
        (folder / "shop.toml").write_text(SPEC)
        run([folder / "shop.toml"], Settings(["leaf_count", "train_error"], out=folder / "runs", jobs=1))
        tables.append((folder / "runs/shop/results.csv").read_text())
    assert tables[0] == tables[1]
    (card,) = score_zoos(folder / "runs")
    assert card.table().loc[["leaf_count", "train_error"], ["rank", "kendall"]].notna().all(axis=None)


def test_the_encoding_knows_the_training_rows_alone(tmp_path):
    (tmp_path / "t.csv").write_text("size,colour,y\n1,red,a\n3,Blue,b\n, Red.,A\n1000,green,b\n")
    table = table_rows(read_labelled(tmp_path / "t.csv", None, []))
    encoded = Encoding(table, np.arange(3), standardise=True)(table.take(np.arange(4))[0])
    deviation = np.std([1, 3, 2])
    expected = [[-1 / deviation, 0, 1, 0], [1 / deviation, 1, 0, 0], [0, 0, 1, 1], [998 / deviation, 0, 0, 0]]
    torch.testing.assert_close(encoded, torch.tensor(expected, dtype=torch.float32))


@pytest.mark.parametrize(("label", "message"), [(None, "which column"), ("bougth", "bought"), ("age", "measurements")])
def test_a_wrong_label_column_is_named(tmp_path, label, message):
    people().to_csv(tmp_path / "people.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_labelled(tmp_path / "people.csv", label, [])


def zoo_on(table, folder, **data):
    table.to_csv(folder / "t.csv", index=False)
    return Zoo(parse_zoo({"name": "z", "data": {"name": "t.csv"} | data, "grid": [{"model": "tree"}]}, folder))


def error_of_a_tree(zoo):
    (split,) = zoo.splits.values()
    train, test = (rows.take(np.arange(len(rows))) for rows in (split.train, split.test))
    return 1 - DecisionTreeClassifier(random_state=0).fit(*train).score(*test)


def noise(rows, seed=0):
    """Nothing predicts these labels."""
    draw = np.random.default_rng(seed)
    return pd.DataFrame(draw.normal(size=(rows, 3)), columns=[*"abc"]).assign(label=draw.integers(2, size=rows))


@pytest.mark.parametrize("ids", ["row {}", "{}"])
def test_rows_that_repeat_under_other_ids_stay_on_one_side(tmp_path, ids):
    table = pd.concat([noise(300)] * 7)
    zoo = zoo_on(table.assign(id=[ids.format(i) for i in range(len(table))]), tmp_path, test_size=500)
    assert error_of_a_tree(zoo) > 0.3
    assert "The column 'id' is left out" in zoo.notes[0]
    assert zoo.notes[1] == "4 rows of the data would repeat a held-out row, and will not be used."


@pytest.mark.parametrize("flips", [0, 0.2])
def test_a_table_of_few_categories_is_split_by_rows(tmp_path, flips):
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"deck": draw.choice([*"ABCD"], 2200), "sex": draw.choice([*"fmm"], 2200)})
    table["label"] = ((table.deck == "A") ^ (table.sex == "f") ^ (draw.random(2200) < flips)).map(
        {0: "no", 1: "yes"}.get
    )
    zoo = zoo_on(table, tmp_path, unlabelled_size=100)
    x, folds = pd.get_dummies(table[["deck", "sex"]]), KFold(shuffle=True, random_state=0)
    expected = 1 - cross_val_score(DecisionTreeClassifier(), x, table.label, cv=folds).mean()
    assert error_of_a_tree(zoo) == pytest.approx(expected, abs=0.05)
    assert sum(map(len, next(iter(zoo.splits.values())).parts.values())) == 2200 and not zoo.notes
    table[:1500].to_csv(tmp_path / "test.csv", index=False)
    assert error_of_a_tree(zoo_on(table, tmp_path, test="test.csv")) == pytest.approx(expected, abs=0.05)
    with pytest.raises(InputError, match="every test row is also a training row"):
        zoo_on(table, tmp_path, test="t.csv")


def test_a_row_counter_and_a_copy_of_the_label_are_left_out(tmp_path):
    table = noise(400).sort_values("label", ignore_index=True)
    counters = {"Id": table.index + 1, "serial": 3 * table.index + table.label}
    zoo = zoo_on(table.assign(**counters, kind=table.label.map({0: "cat", 1: "dog"})).drop(index=7), tmp_path)
    assert error_of_a_tree(zoo) > 0.3
    assert zoo.notes == [
        "The column 'Id' is left out, since it numbers the rows.",
        "The column 'serial' is left out, since it numbers the rows.",
        "The column 'kind' is left out, since it is a copy of the label.",
    ]
    assert error_of_a_tree(zoo_on(table.assign(Id=table.index).sample(frac=1, random_state=0), tmp_path)) > 0.3


def labels_of(cells, folder):
    (folder / "t.csv").write_text("x,label\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells)))
    table = read_labelled(folder / "t.csv", None, [])
    return table.labels.tolist(), " ".join(table.notes)


@pytest.mark.parametrize("blank", ["NA", "N/A", "NaN", "NULL", "-", "None", "?", ""])
def test_rows_without_a_label_are_passed_over_and_counted(tmp_path, blank):
    labels, notes = labels_of([0, blank, 1, blank, "1.0"], tmp_path)
    assert labels == [0, 1, 1] and f"2 rows have no label ('{blank}')" in notes


def test_labels_are_kept_apart_or_merged_with_a_remark(tmp_path):
    for cells in (["1.1", "1.10", "1.2"], ["007", "7", "8"], ["none", "mild", "-", "+"]):
        assert labels_of(cells, tmp_path) == (cells, "")
    labels, notes = labels_of(["a", "A", "a", "b"], tmp_path)
    assert labels == [*"aaab"] and "'a' = 'A'" in notes


def test_a_whole_number_price_is_no_label(tmp_path):
    prices = np.random.default_rng(0).lognormal(12, 0.5, 5000)
    for rounded in (prices.round(), prices.round(-3)):
        with pytest.raises(InputError, match="measurements"):
            labels_of(rounded.astype(int), tmp_path)
    assert len(set(labels_of(np.arange(2000) % 200, tmp_path)[0])) == 200


def test_sentences_with_an_empty_label_column_are_all_read(tmp_path):
    for text in (
        "text,label\nA good film,\nDull plot,\nFine,1\n",
        "text,label,id\nA good film,,\nDull plot,,\nFine,,\n",
    ):
        (tmp_path / "t.csv").write_text(text)
        assert len(read_labelled(tmp_path / "t.csv", None, [], needs_labels=False).cells) == 3


def test_unlabelled_rows_may_not_be_test_rows(tmp_path):
    noise(100, seed=1).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match="100 of the 100 unlabelled rows are test rows"):
        zoo_on(noise(200), tmp_path, test="test.csv", unlabelled="test.csv")


def test_many_words_in_many_rows_take_little_room_and_stay_apart(tmp_path):
    draw = np.random.default_rng(0)
    table = pd.DataFrame(draw.choice([f"w{i}" for i in range(300)], (12_000, 6)), columns=[*"abcdef"])
    zoo = zoo_on(table.assign(label=draw.integers(2, size=12_000)), tmp_path)
    (split,) = zoo.splits.values()
    x = split.train.take(np.arange(len(split.train)))[0].numpy()
    assert x.shape[1] == 6 * 9 and len(np.unique(x[:, :9], axis=0)) == 300 and "binary digits" in zoo.notes[0]


@pytest.mark.parametrize("copies", [2, 5])
def test_copied_rows_of_few_categories_stay_on_one_side(tmp_path, copies):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (200, 10))).add_prefix("x").drop_duplicates()
    table["label"] = np.random.default_rng(1).integers(0, 2, len(table))
    assert error_of_a_tree(zoo_on(pd.concat([table] * copies), tmp_path)) > 0.3


def test_a_shuffled_row_counter_with_gaps_is_left_out_and_a_measurement_is_not(tmp_path):
    table = noise(600).sort_values("label", ignore_index=True)
    table = table.assign(Id=table.index, pay=np.random.default_rng(0).choice(10**7, 600, replace=False))
    zoo = zoo_on(table.sample(300, random_state=0), tmp_path)
    assert [*zoo.notes] == ["The column 'Id' is left out, since it numbers the rows."]


@pytest.mark.parametrize(
    ("classes", "in_test"),
    [(["1.1", "1.10", "1.2"], ["1.10", "1.2"]), (["007", "7", "8"], ["7", "8"]), (["01", "02", "03"], ["2", "3"])],
)
def test_a_test_file_with_some_of_the_codes_keeps_their_classes(tmp_path, classes, in_test):
    x = np.random.default_rng(0).uniform(0, 1, 300) / 2 + np.arange(300) % 3
    table = pd.DataFrame({"x": x, "label": np.array(classes)[x.astype(int)]})
    test = table[200:].query("x >= 1")
    test.assign(label=np.array(in_test)[test.x.astype(int) - 1]).to_csv(tmp_path / "test.csv", index=False)
    assert error_of_a_tree(zoo_on(table[:200], tmp_path, test="test.csv")) == 0
