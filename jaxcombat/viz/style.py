"""What all pictures and replays share: the sides' colours and names."""

from collections.abc import Sequence

SIDES = ("own", "opponent")
COLOURS = {"own": "#1f77b4", "opponent": "#d62728"}

Names = Sequence[str]  # own's, then the opponent's


def one_line(text: object) -> str:
    """A label with a space for each line break or other control character."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def literal(text: object) -> str:
    """A label that matplotlib shows as typed. Between two bare dollars it would see a formula."""
    return one_line(text).replace("$", r"\$")


def by_side(names: Names) -> dict[str, str]:
    if isinstance(names, str) or not isinstance(names, Sequence) or len(names) != 2:
        raise ValueError(f"names must be two names, own's and the opponent's, not {names!r}.")
    return dict(zip(SIDES, map(one_line, names), strict=True))
