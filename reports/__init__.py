"""Results in; scores, tables, plots and the page out. Nothing here needs torch."""

from ..zoo.support.errors import InputError
from .display.formats import render
from .display.model_tables import models_table
from .display.summary_table import summary_table
from .display.tables import comparison
from .picking.picker import Picker
from .result_files import Results, read_results
from .scores.axes import by_axis
from .scores.leaderboard import leaderboard
from .scores.protocol import Protocol
from .scores.scorecard import Scorecard
from .scores.scoring import score
from .scores.zoo_scoring import score_zoos

__all__ = [
    "InputError",
    "Picker",
    "Protocol",
    "Results",
    "Scorecard",
    "by_axis",
    "comparison",
    "leaderboard",
    "models_table",
    "read_results",
    "render",
    "score",
    "score_zoos",
    "summary_table",
]
