"""Messages go to standard error, so that standard output holds only data."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def duration(seconds: float) -> str:
    units = ((2 * 86_400, 86_400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"), (0, 1, "s"))
    return next(f"{seconds / size:,.0f} {name}" for least, size, name in units if seconds >= least)
