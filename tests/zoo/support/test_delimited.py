"""Tables as spreadsheets save them."""

import re

import pandas as pd
import pytest

from gapbench.reports import score
from gapbench.zoo.support.delimited import read_table
from gapbench.zoo.support.errors import InputError

CLEAN = """\
name,depth,gap,norm
a,None,0.125,1234.5
b,None,0.25,980.25
c,3,0.5,2100.75
d,3,0.375,inf
e,5,0.625,12500
f,5,0.75,
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5").replace("12500", "12.500"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12500", '"12,500"'),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "empty rows": "\n,,,\n" + CLEAN.replace("c,3", ",,,\n\nc,3") + ",,,\n",
    "title rows": "Results, March,,\ngap,,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "letter case and spaces": CLEAN.replace("depth,gap", "Depth, GAP ").replace("b,None", "b,none"),
    "percentages": re.sub(r"\b0\.\d+", lambda found: f"{100 * float(found[0]):g}%", CLEAN),
    "spreadsheet errors": CLEAN.replace("inf", "#DIV/0!"),
    "a total and a footnote": CLEAN + "Total,,2.625,9\nSource: our runs,,,\n",
    "two files joined": CLEAN.replace("c,3", "name,depth,gap,norm\nc,3"),
    "an index column": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", SAVED)
def test_any_saved_form_gives_the_same_numbers(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(SAVED[form].encode())
    card = score(tmp_path / "t.csv", "gap", hparams=["depth"])
    assert card.target.tolist() == pytest.approx([0.125, 0.25, 0.5, 0.375, 0.625, 0.75])
    assert card.values.columns.tolist() == ["norm"] and card.configuration.tolist() == [2, 2, 0, 0, 1, 1]
    assert card.matrix(["norm"]).values.ravel().tolist() == [1234.5, 980.25, 2100.75, 12500]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'gap,norm\n1,"1,234"\n2,"2,500"\n', "decimal comma or a thousands comma"),
        (CLEAN.replace("980.25", "98O").encode(), "line 3, column 'norm': '98O' is not a number"),
        (CLEAN.replace("980.25", "980,25").encode(), "line 3 has 5 cells"),
        (CLEAN.replace("depth", "norm").encode(), "two columns are named 'norm'"),
        (CLEAN.replace("gap", "gaps").encode(), "Did you mean 'gaps'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"", "no header"),
        (CLEAN.replace("b,None", '"b,None').replace("d,3", 'd",3').encode(), "stray quote"),
        (CLEAN.replace("c,3,", "c,").encode(), "line 4 has 3 cells"),
    ],
)
def test_a_doubtful_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        score(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("last_rows", "kept"),
    [
        ("avg,0.31,7\nmax,0.12,9\n", 5),
        ("max,0.4,1\n", 4),
        ("Mean,0.233,5\nSD,0.153,3\n", 3),
        ("max,0.12,9\nMean:,0.21,6\n", 4),
        ("Min,0.1,\nMax,0.4,\nCount,3,3\n", 3),
    ],
)
def test_a_last_row_is_a_summary_only_if_its_numbers_say_so(tmp_path, last_rows, kept):
    (tmp_path / "t.csv").write_text("pool,gap,norm\nnone,0.1,2\nstride,0.2,8\nblur,0.4,5\n" + last_rows)
    assert len(read_table(tmp_path / "t.csv")) == kept


def test_a_last_sentence_may_be_the_word_average(tmp_path):
    (tmp_path / "t.csv").write_text("text,stars\nvery good,5\nrather bad,1\nnot bad,4\naverage,3\n")
    assert read_table(tmp_path / "t.csv")["text"].iloc[-1] == "average"


@pytest.mark.parametrize("cell", ["Good.\nCheap, too.", "Good, fine.\nCheap", "long " * 30_000 + "end"], ids=len)
def test_a_quoted_cell_is_read_as_pandas_reads_it(tmp_path, cell):
    pd.DataFrame({"text": ["Bad.", cell, "So so."], "label": [0, 1, 0]}).to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv")["text"].tolist() == ["Bad.", cell, "So so."]


@pytest.mark.parametrize("layers", ["256;128", "256;128;64;32", "256|128"])
def test_another_separator_inside_the_cells_does_not_win(tmp_path, layers):
    (tmp_path / "t.csv").write_text("file,layers,lr\n" + "".join(f"{name}.pt,{layers},0.1\n" for name in "abc"))
    assert read_table(tmp_path / "t.csv")["layers"].tolist() == [layers] * 3


@pytest.mark.parametrize("typed", ["SGD", "sgd.", "ｓｇｄ"])
def test_a_word_that_is_typed_otherwise_is_the_same_level(typed):
    table = pd.DataFrame({"optimizer": [typed, "adam", "sgd", "sgd"], "gap": [1, 2, 3, 4], "norm": [1, 2, 4, 3]})
    assert score(table, hparams=["optimizer"]).hparams.optimizer.tolist() == ["sgd", "adam", "sgd", "sgd"]


@pytest.mark.parametrize("gaps", [("1", "2", "3"), ("0.1", "0.2", "0.3")])
def test_points_between_semicolons_are_not_guessed_at(tmp_path, gaps):
    def written(gaps):
        rows = zip(gaps, ("750", "1.000", "10.000"), strict=True)
        (tmp_path / "t.csv").write_text("\n".join(["gap;size", *map(";".join, rows)]))
        return tmp_path / "t.csv"

    with pytest.raises(InputError, match=r"'1\.000' could have a decimal point or a thousands point"):
        score(written(gaps))
    assert score(written(("0,1", "0,2", "0,3"))).values["size"].tolist() == [750, 1000, 10_000]


def test_parquet_gives_the_cells_of_csv(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    pd.read_csv(tmp_path / "t.csv").set_index("name").to_parquet(tmp_path / "t.parquet")
    first, second = (score(tmp_path / name, hparams=["depth"]) for name in ("t.csv", "t.parquet"))
    assert first.values.equals(second.values) and first.hparams.equals(second.hparams)
    (tmp_path / "t.parquet").write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        score(tmp_path / "t.parquet")


@pytest.mark.parametrize("cell", ["Hi,\nthanks", "Good.\nIt cost 1,000 dollars."])
def test_a_comma_and_a_line_break_in_prose_are_no_stray_quote(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f'text,label\n"{cell}",1\nfine,0\n')
    assert read_table(tmp_path / "t.csv")["text"].tolist() == [cell, "fine"]


def test_unlabelled_sentences_are_not_split_at_their_semicolons(tmp_path):
    sentences = [f"some words; more {i}" for i in range(10)]
    (tmp_path / "t.csv").write_text("\n".join(["text,label", *sentences]))
    assert read_table(tmp_path / "t.csv", may_lack_labels=True)["text"].tolist() == sentences
