"""Exactly one episode per start, so that short fights count no more than long ones."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.blocks import Keys, compile_blocks, in_blocks, split
from jaxcombat._xla.numerics import LongSum, select
from jaxcombat.checks import require_count, require_seed
from jaxcombat.env.env import Env, require_env
from jaxcombat.env.match import State
from jaxcombat.env.parts import as_own_pilot
from jaxcombat.env.rollout import require_room
from jaxcombat.game.rules import ENDINGS, Outcome
from jaxcombat.parts.protocols import Pilot, PilotLike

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


class _Result(NamedTuple):
    outcome: Array  # [] int32
    returns: list[LongSum]  # [] for each seat, by the same reward
    length: Array  # [] int32, steps


def evaluate(pilot: PilotLike, env: Env, episodes: int = 1024, seed: int = 1) -> Report:
    """Fly `pilot` against the environment's opponent, with no exploration noise.

    Episode i is the first of fight i in `rollout(env, pilot, jax.random.key(seed), episodes, ...)`.
    """
    if isinstance(pilot, Env):
        raise TypeError("evaluate takes (pilot, env), in that order.")
    require_env(env)
    require_seed(seed)
    require_count("episodes", episodes)
    require_room(env, episodes)
    return fly_episodes(env, as_own_pilot(pilot, env), split(jax.random.key(seed), episodes))


def fly_episodes(env: Env, pilot: Pilot, keys: Keys) -> Report:
    return Report(*jax.device_get(in_blocks(_episodes, (env, pilot), keys)))


def start_compiling(env: Env, pilot: Pilot, episodes: int) -> None:
    """What `fly_episodes` will need. Shapes will do for the arrays."""
    compile_blocks(_episodes, (env, pilot), episodes)


def _episodes(shared: tuple[Env, Pilot], keys: Array) -> tuple[Array, ...]:
    env, pilot = shared

    def step(state: State, result: _Result) -> tuple[State, _Result]:
        state, turns = env.play(state, [pilot], scored=2)
        returns = [
            total.plus(turn.reward) for total, turn in zip(result.returns, turns, strict=True)
        ]
        later = _Result(turns[0].transition.outcome, returns, state.step)
        # A fight that has ended flies on unseen, which is cheaper than holding it still.
        return state, select(result.outcome == Outcome.RUNNING.value, later, result)

    state = jax.vmap(lambda key: env.begin(key, [pilot]))(keys)
    _, result = jax.lax.while_loop(
        lambda carry: jnp.any(carry[1].outcome == Outcome.RUNNING.value),
        lambda carry: jax.vmap(step)(*carry),
        (state, _Result(state.step, [LongSum.zero(state.own.z)] * 2, state.step)),
    )
    return result.outcome, *(each.total for each in result.returns), result.length
