"""Make scorecards from any table of values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ...zoo.support.cells import level_text, levels, numbers
from ...zoo.support.delimited import check_rows, read_table
from ...zoo.support.errors import InputError
from ...zoo.support.names import named, spelled_as
from ...zoo.support.reasons import Cause, Reason
from .measure_info import MeasureInfo
from .own_tables import as_results, is_own_table
from .protocol import Protocol, keep_models, on_common_models
from .scorecard import Scorecard
from .zoo_scoring import scorecards


def score_file(
    path: Path,
    protocol: Protocol,
    *,
    measures: list[str] | None = None,
    hparams: list[str] | None = None,
    direction: Mapping[str, int] | None = None,
    test_size: int | None = None,
) -> list[Scorecard]:
    """`bench score`. A zoo's own results.csv is scored as that zoo is; `protocol.target` is the column to predict."""
    frame = read_table(path, protocol.target)
    if hparams is None and protocol.target.startswith(("gap", "test_error")) and is_own_table(frame):
        frame = _without_repeats(frame)
        results = as_results(path, frame, test_size)
        columns = results.manifest["measures"]
        for name, sign in (direction or {}).items():
            columns[name] = columns[named(name, columns, "measure")] | {"direction": sign}
        cards = scorecards([results], measures, protocol)
        return [replace(card, remarks=(*frame.attrs["notes"], *card.remarks)) for card in cards]
    card = score(
        frame,
        gap=protocol.target,
        measures=measures,
        hparams=hparams,
        direction=direction,
        test_size=test_size,
        average_seeds=protocol.average_seeds,
        log=protocol.log,
        common=protocol.common,
        name=path.stem,
    )
    return grouped(card, protocol.group_by)


def _without_repeats(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows that agree in every cell are one model, if a name or a seed tells the table's models apart."""
    cells = frame.astype(str)  # a list is no hashable cell
    if not (repeats := cells.duplicated()).any():
        return frame
    is_named = any(
        str(name).casefold() == "seed"
        or (
            cells[name][~repeats].is_unique and numbers(column, frame.attrs.get("decimal_mark"), required=False) is None
        )
        for name, column in frame.items()
    )
    fate = "are left out" if is_named else "count as further models, since no column names the models"
    kept = frame[~repeats] if is_named else frame.copy()
    kept.attrs = frame.attrs | {
        "notes": [*frame.attrs.get("notes", []), f"Rows that repeat another {fate}: {repeats.sum():,}."]
    }
    return kept


def score(
    table: pd.DataFrame | Path | str,
    gap: str = "gap",
    measures: Iterable[str] | None = None,
    hparams: Iterable[str] | None = None,
    direction: Mapping[str, int] | None = None,
    *,
    test_size: int | None = None,
    average_seeds: bool = False,
    log: bool = False,
    common: bool = False,
    name: str | None = None,
) -> Scorecard:
    """Score measures computed anywhere, over every row of a DataFrame or a CSV file.

    Args:
        table: a row a model.
        gap: the column to predict.
        measures: the columns to score. By default, all other numeric ones but `test_error` and `seed`.
        hparams: the columns that define a configuration. By default, those named `hp.…`.
        direction: −1 for a measure whose larger values claim a smaller gap.
        test_size: the size of the test set, for the sign-error and the noise ceiling. The ceiling also reads a
            `test_error` column, and without one takes the training error to be zero.

    >>> table = pd.DataFrame({"gap": [0.1, 0.2, 0.3, 0.4], "norm": [1, 2, 4, 3]})
    >>> round(float(score(table).table().loc["norm", "kendall"]), 3)
    0.667
    """
    if isinstance(table, Path | str):
        name, frame = name or Path(table).stem, read_table(table, gap)
    else:
        name, frame = name or "table", table.set_axis(table.columns.to_flat_index().map(str), axis=1)
    check_rows(len(frame))
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named '{frame.columns[frame.columns.duplicated()][0]}'")
    if test_size is not None and test_size < 1:
        raise InputError(f"the test size must be positive, not {test_size}")
    frame = _without_repeats(frame)
    mark, remarks = frame.attrs.get("decimal_mark"), list(frame.attrs.get("notes", []))

    def columns(wanted: Iterable[str]) -> list[str]:
        return list(
            dict.fromkeys(named(one, frame, "column") for one in ([wanted] if isinstance(wanted, str) else wanted))
        )

    (gap,) = columns(gap)
    axes = [c for c in frame if c.startswith("hp.")] if hparams is None else columns(hparams)
    if average_seeds and not axes:
        raise InputError("averaging seeds needs the hyperparameters, which say what rows belong together")
    if (
        hparams is None
        and not axes
        and (seeds := spelled_as("seed", frame))
        and 1 < frame[seeds].nunique() < len(frame)
    ):
        raise InputError(
            f"the column '{seeds}' shows that some rows are seeds of one configuration, which would make the intervals "
            "too narrow. Name the columns that tell configurations apart as `--hparams`"
        )
    if gap in axes:
        raise InputError(f"'{gap}' cannot be both the gap and a hyperparameter")
    # Test error is the answer rather than a measure, and a seed is a label.
    others = [c for c in frame if c != gap and c not in axes and c.casefold() not in ("test_error", "seed")]
    candidates = others if measures is None else columns(measures)
    parsed = {c: numbers(frame[c], mark, required=measures is not None) for c in candidates}
    values = pd.DataFrame({c: column for c, column in parsed.items() if column is not None})
    if text := [c for c, column in parsed.items() if column is None]:
        remarks.append(f"Not scored, being mostly text: {', '.join(text)}.")
    if values.columns.empty:
        raise InputError(f"there is no numeric column to score besides '{gap}'")
    signs = {named(key, frame, "column"): sign for key, sign in (direction or {}).items()}
    if wrong := [key for key, sign in signs.items() if sign not in (1, -1)]:
        raise InputError(f"the direction of {wrong[0]} must be 1 or -1")
    infos = {c: MeasureInfo(signs.get(c, 1), missing=Reason(Cause.MISSING, "empty or infinite cells")) for c in values}
    settings = pd.DataFrame(
        {c.removeprefix("hp."): levels(frame[c], mark).to_numpy() for c in axes}, values.index, dtype=object
    )
    target = pd.Series(numbers(frame[gap], mark), name=gap)
    if not np.isfinite(target).any():
        raise InputError(f"no row has a finite {gap}")
    for axis, column in settings.items():
        words = [level for level in column if isinstance(level, str) and level != "None"]
        if len(words) == 1 and column.nunique() > 2:
            remarks.append(f"One model has the text '{words[0]}' for {axis}, which counts as a value of its own.")
    errors = numbers(frame["test_error"], mark, required=False) if "test_error" in frame else None
    card = Scorecard(
        labels=pd.Series(frame[text[0]].to_numpy()) if text else None,
        name=name,
        values=values,
        target=target,
        hparams=settings,
        measures=infos,
        test_size=test_size,
        test_error=None if errors is None or not np.isfinite(errors).all() else pd.Series(errors),
        average_seeds=average_seeds,
        log=log,
        title=name,
        remarks=tuple(remarks),
    )
    card = keep_models(card, np.isfinite(target), f"without a finite {gap}")
    return on_common_models(card) if common else card


def grouped(card: Scorecard, axis: str | None) -> list[Scorecard]:
    """One scorecard for each value of a hyperparameter."""
    if axis is None:
        return [card]
    axis = named(axis.removeprefix("hp."), card.hparams, f"hyperparameter of {card.name}")
    cards = []
    for level in card.hparams[axis].unique():
        part, label = keep_models(card, card.hparams[axis] == level), f"{axis}={level_text(level)}"
        names = {"name": f"{card.name}/{label}", "title": f"{card.title}, {label}"}
        names["data_set"] = card.data_set or card.name
        # With no hyperparameter left, seeds would pass for configurations.
        hparams = part.hparams.drop(columns=axis) if len(card.hparams.columns) > 1 else part.hparams
        cards.append(replace(part, hparams=hparams, **names))
    return cards
