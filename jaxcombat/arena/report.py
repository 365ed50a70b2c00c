"""The result of an evaluation."""

import dataclasses

import numpy as np

from jaxcombat.game.rules import ENDINGS, Outcome

_Z95 = 1.959964  # the normal distribution's 97.5th percentile


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    outcomes: np.ndarray  # [episodes] int32, each an `Outcome`
    returns: np.ndarray  # [episodes], undiscounted
    opponent_returns: np.ndarray  # [episodes]
    lengths: np.ndarray  # [episodes] int32, steps

    @property
    def episodes(self) -> int:
        return len(self.outcomes)

    @property
    def rates(self) -> dict[str, float]:
        """The share of episodes with each ending, by name."""
        return {ending.name: float(np.mean(self.outcomes == ending)) for ending in ENDINGS}

    @property
    def win_rate(self) -> float:
        """Wins by lock alone. An opponent's crash is no win."""
        return self.rates[Outcome.WIN.name]

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each rate's 95% Wilson interval, which stays honest at 0% and 100%."""
        return {name: _wilson(rate, self.episodes) for name, rate in self.rates.items()}

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    def summary(self) -> dict:
        """Plain numbers, ready for JSON."""
        return {
            "episodes": self.episodes,
            "win_rate": self.win_rate,
            "rates": self.rates,
            "intervals": {name: list(ends) for name, ends in self.intervals.items()},
            "mean_return": self.mean_return,
            "mean_opponent_return": float(self.opponent_returns.mean()),
            "mean_length": float(self.lengths.mean()),
        }

    def __repr__(self) -> str:
        rows = [
            f"{name:<15}{self.rates[name]:>7.1%}{low:>9.1%} to {high:.1%}"
            for name, (low, high) in self.intervals.items()
        ]
        means = f"mean return {self.mean_return:.1f}, mean length {self.lengths.mean():.0f} steps"
        header = f"{'outcome':<15}{'rate':>7}    95% interval"
        return "\n".join([header, *rows, f"{self.episodes:,} episodes, {means}"])


def _wilson(rate: float, count: int) -> tuple[float, float]:
    # In closed form, because importing scipy.stats takes longer than an evaluation.
    pull = _Z95**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    reach = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5 / (1 + pull)
    # At 0% and 100% rounding would leave the rate a hair outside its own interval.
    return centre - reach if rate > 0 else 0.0, centre + reach if rate < 1 else 1.0
