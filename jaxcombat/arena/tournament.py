"""Every pilot against every other, from both seats and on the same starts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from jaxcombat._xla.blocks import split
from jaxcombat.arena.duel import League
from jaxcombat.arena.ratings import rate, score
from jaxcombat.arena.statistics import Estimate
from jaxcombat.checks import name_of, one_line, require_count, require_seed
from jaxcombat.env.env import Env, make, require_env
from jaxcombat.env.parts import as_pilot
from jaxcombat.env.rollout import require_room
from jaxcombat.game.rules import ENDINGS, Outcome, mirror
from jaxcombat.parts.protocols import Pilot, PilotLike


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tournament:
    names: tuple[str, ...]  # in the order given, which is that of every row and column
    # [pilot, rival, seat, start], the pilot's `Outcome`. Seat 0 is own's; the diagonal is RUNNING.
    outcomes: np.ndarray

    @property
    def episodes(self) -> int:
        """The starts. Each pair flies each of them twice."""
        return self.outcomes.shape[-1]

    @property
    def rates(self) -> dict[str, np.ndarray]:
        """For each ending, its share [n, n] of the row's fights against the column."""
        return {ending.name: self._mean(self.outcomes == ending) for ending in ENDINGS}

    @property
    def scores(self) -> np.ndarray:
        """[n, n], what ratings are fitted to: 1 if only the column is out, a half for a draw."""
        return self._mean(score(self.outcomes))

    @property
    def ratings(self) -> dict[str, float]:
        """On the Elo scale, with a mean of 1,000."""
        return dict(zip(self.names, self._estimate.value.tolist(), strict=True))

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Each rating's 95% interval."""
        _, low, high = self._estimate
        return {name: (float(low[i]), float(high[i])) for i, name in enumerate(self.names)}

    def columns(self) -> dict[str, np.ndarray]:
        """One row for each pilot and rival, ready for `pandas.DataFrame`."""
        pilot, rival = np.nonzero(self._is_pair)
        names, (rating, low, high) = np.array(self.names, object), self._estimate
        return {
            "pilot": names[pilot],
            "rival": names[rival],
            **{ending: rates[pilot, rival] for ending, rates in self.rates.items()},
            "score": self.scores[pilot, rival],
            "rating": rating[pilot],
            "rating_low": low[pilot],
            "rating_high": high[pilot],
        }

    def summary(self) -> dict:
        """Plain values, ready for JSON. The diagonal of each table is None."""
        return {
            "names": list(self.names),
            "episodes": self.episodes,
            "ratings": self.ratings,
            "intervals": {name: list(ends) for name, ends in self.intervals.items()},
            "rates": {
                ending: np.where(self._is_pair, rates.astype(object), np.array(None)).tolist()
                for ending, rates in self.rates.items()
            },
        }

    def __repr__(self) -> str:
        (rating, low, high), rates = self._estimate, self.rates
        order = np.argsort(-rating, kind="stable")
        names = list(map(one_line, self.names))
        width = max(map(len, ["pilot", *names]))
        places = "".join(f"{place + 1:>5}" for place in range(len(order)))
        totals = {
            "won": rates["WIN"],
            "lost": rates["LOSS"],
            "crashed": rates["CRASH"],
            "drew": rates["MUTUAL"] + rates["TIMEOUT"],
        }
        heads = "".join(f"{head:>8}" for head in totals)
        lines = [f"{'':>2} {'pilot':<{width}}  rating   95% interval{heads} |{places}"]
        for place, i in enumerate(order, 1):
            shares = "".join(f"{np.nanmean(table[i]):>8.1%}" for table in totals.values())
            wins = ("-" if i == j else f"{100 * rates['WIN'][i, j]:.0f}" for j in order)
            lines.append(
                f"{place:>2} {names[i]:<{width}}{rating[i]:>8.0f}{low[i]:>7.0f} to{high[i]:>5.0f}"
                f"{shares} |{''.join(f'{win:>5}' for win in wins)}"
            )
        legend = f"Right: % won by lock against each pilot, in {2 * self.episodes:,} fights."
        return "\n".join([*lines, f"{legend} A rival's crash scores, but is no win."])

    @property
    def _is_pair(self) -> np.ndarray:
        return ~np.eye(len(self.names), dtype=bool)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._is_pair, values.mean(axis=(2, 3)), np.nan)

    @functools.cached_property
    def _estimate(self) -> Estimate:
        return rate(score(self.outcomes).mean(axis=2))


def tournament(
    pilots: Mapping[str, PilotLike] | Iterable[PilotLike],
    env: Env | None = None,
    episodes: int = 256,
    seed: int = 1,
) -> Tournament:
    """Fly each pair of `pilots`, a list or a dict by name, twice on each of `episodes` starts.

    The default environment has the lock rule, the random start and deviations. Its opponent,
    actions and observation play no part: a policy brings its own. A sensor applies to both sides.
    """
    env = make("expert-v0") if env is None else env
    require_env(env)
    require_count("episodes", episodes)
    require_seed(seed)
    require_room(env, 2 * episodes)
    entrants = _entrants(pilots, env)
    league = League(env, list(entrants.values()), split(jax.random.key(seed), episodes))
    mirrored = np.asarray(mirror(np.arange(len(Outcome))))  # type: ignore[arg-type]
    outcomes = np.zeros((len(entrants), len(entrants), 2, episodes), np.int8)
    for i, j in itertools.combinations(range(len(entrants)), 2):
        outcomes[i, j] = league.duel(i, j)
        outcomes[j, i] = mirrored[outcomes[i, j, ::-1]]
    return Tournament(tuple(entrants), outcomes)


def _entrants(pilots: object, env: Env) -> dict[str, Pilot]:
    if isinstance(pilots, str) or not isinstance(pilots, Iterable):
        raise TypeError(f"pilots must be a list, or a dict from name to pilot, not {pilots!r}.")
    if isinstance(pilots, Mapping):
        if odd := [name for name in pilots if not isinstance(name, str)]:
            raise TypeError(f"Pilots' names must be strings, not {odd[0]!r}.")
        entrants = {name: as_pilot(pilot, env) for name, pilot in pilots.items()}
    else:
        entrants = {}
        for pilot in (as_pilot(pilot, env) for pilot in pilots):
            numbered = (f"{name_of(pilot)} ({number})" for number in itertools.count(2))
            names = itertools.chain([name_of(pilot)], numbered)
            entrants[next(name for name in names if name not in entrants)] = pilot
    if len(entrants) < 2:
        raise ValueError(f"A tournament needs at least two pilots, but got {len(entrants)}.")
    return entrants
