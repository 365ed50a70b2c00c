"""Every pilot against every other, from both seats and on the same starts.

`evaluate` compiles both pilots into its loop, which for a league of n would take n² programs.
Here the loop runs in Python, and at each step calls each pilot's program and then the game's.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.blocks import split
from jaxcombat._xla.hints import as_one_kernel, once
from jaxcombat._xla.numerics import select
from jaxcombat._xla.programs import Program, program
from jaxcombat.arena.statistics import Estimate, rate, score
from jaxcombat.checks import name_of, one_line, require_count, require_seed
from jaxcombat.env.env import Env, make, require_env
from jaxcombat.env.match import State
from jaxcombat.env.parts import as_pilot
from jaxcombat.env.rollout import require_room
from jaxcombat.game.flight import Loads
from jaxcombat.game.memory import PILOT
from jaxcombat.game.rules import ENDINGS, Outcome, mirror
from jaxcombat.game.step import SEATS, Use, draws, views
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.protocols import Pilot, PilotLike
from jaxcombat.pilots.base import Told
from jaxcombat.uncertainty.adversary import WorstCase

_STEPS_BETWEEN_LOOKS = 16  # looking whether all fights have ended makes Python wait for the device


class League:
    """Each pair flies each start twice: once from each seat."""

    def __init__(self, env: Env, pilots: Sequence[Pilot], keys: Array) -> None:
        # Stripped of all that plays no part, so that leagues share their programs.
        env = dataclasses.replace(env, opponent=None, name="league", actions="controls")
        if not isinstance(env.deviations, WorstCase):  # which alone makes outcomes depend on these
            env = dataclasses.replace(env, reward=None, observation=Observation())
        self._env, self._pilots = env, jax.device_put(pilots)  # or weights are copied at each step
        is_own = np.repeat([True, False], len(keys))
        self._seats = jax.device_put([is_own, ~is_own])
        self._held: dict[tuple, Program] = {}  # a large league would outgrow the cache
        self._start = self._for_all(_begin, 0, env, np.tile(keys, (2, 1)))

    def duel(self, *pair: int) -> np.ndarray:
        """The first pilot's outcomes, [2, starts]: from own's seat, and from the opponent's."""
        (state, outcome), run = self._start, self._for_all
        sides = [(i, (self._env, self._pilots[i]), self._seats[s]) for s, i in enumerate(pair)]
        memories = [run(_init, i, shared, state, seat) for i, shared, seat in sides]
        while np.any(np.asarray(outcome) == Outcome.RUNNING):
            for _ in range(_STEPS_BETWEEN_LOOKS):
                answers = [
                    run(_act, i, shared, state, seat, memory)
                    for (i, shared, seat), memory in zip(sides, memories, strict=True)
                ]
                commands, memories = map(list, zip(*answers, strict=True))
                state, outcome = run(
                    _advance, 0, self._env, state, self._seats[0], commands, outcome
                )
        return np.asarray(outcome).reshape(2, -1)

    def _for_all(self, function: Callable, pilot: int, *arguments: object) -> tuple:
        if (function, pilot) not in self._held:
            self._held[function, pilot] = program(_batched, *arguments, one=function)
        return self._held[function, pilot](*arguments)


def _batched(shared: object, *fights: object, one: Callable) -> tuple:
    def for_all(shared: object, *fights: object) -> tuple:
        return jax.vmap(functools.partial(one, shared))(*fights)

    is_hot = one in (_act, _advance)
    return as_one_kernel(for_all, shared, *fights) if is_hot else for_all(shared, *fights)


def _begin(env: Env, key: Array) -> tuple[State, Array]:
    return env.begin(key, [Told(), Told()]), jnp.int32(Outcome.RUNNING)


def _init(shared: tuple[Env, Pilot], state: State, is_own: Array) -> object:
    key = select(is_own, *(draws(state.stream, Use.PILOT, seat) for seat in SEATS))
    return PILOT.init(shared[1], key)


def _act(
    shared: tuple[Env, Pilot], state: State, is_own: Array, memory: object
) -> tuple[Loads, object]:
    env, pilot = shared
    # The rule and the physics are the same from both seats, and stay one number for all fights.
    key, fight = jax.tree.map(
        lambda own, other: own if own is other else once(jnp.where(is_own, own, other)),
        *(
            (draws(state.stream, Use.PILOT, seat, state.step), env.sense(state, fight, seat))
            for seat, fight in enumerate(views(env, state))
        ),
    )
    memory, command = pilot.act(memory, key, fight)
    return Loads(*(jnp.asarray(n, env.dtype) for n in command.limited(fight.own_airframe))), memory


def _advance(
    env: Env, state: State, is_own: Array, commands: list[Loads], outcome: Array
) -> tuple[State, Array]:
    """One step. `is_own` and `outcome` are those of the pilot that gave the first command."""
    seated = [Told(command) for command in select(is_own, commands, commands[::-1])]
    state, turns = env.play(state, seated, scored=int(env.reward is not None))
    latest = turns[0].transition.outcome
    latest = jnp.where(is_own, latest, mirror(latest))
    return state, jnp.where(outcome == Outcome.RUNNING.value, latest, outcome)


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
