"""Finding a reward's faults in seconds, before a learner finds them in hours."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcombat._xla.programs import jit
from jaxcombat.arena.reward_trials import (
    FLIGHTS,
    HARD_POSES,
    HELD,
    STARTS,
    Flight,
    flights,
    hard_poses,
)
from jaxcombat.checks import one_line, require_range, require_scalar
from jaxcombat.env.env import Env, make, require_env
from jaxcombat.env.parts import as_reward
from jaxcombat.game.fight import Transition
from jaxcombat.game.memory import REWARD
from jaxcombat.game.rules import Outcome
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.protocols import RewardLike
from jaxcombat.pilots import Straight

_STEPS, _MOST_STEPS = 400, 2000  # flights last a multiple of the first, so that rules share them
_FIRST_STEPS = 8  # over which the manoeuvres are compared at the start
_FLAT = 1e-3  # of the reward's usual span; a smaller difference between manoeuvres is none
_MOST_FLAT = 0.25  # of the starts
_ROUNDING = 1e-5  # of the rewards' sizes; returns closer than this are equal


class _Temptation(NamedTuple):
    kind: str
    ending: Outcome  # which the flight must reach to count
    flight: Flight  # it is compared with the winning one from the same place


_TEMPTATIONS = {
    "dipping in and out of range": _Temptation("stalling", Outcome.TIMEOUT, Flight("edge", "dip")),
    "trailing just off the lock": _Temptation(
        "stalling", Outcome.TIMEOUT, Flight("beside", "STEADY")
    ),
    "diving into the ground": _Temptation("crashing", Outcome.CRASH, Flight("low", "dive")),
}
_ADVICE = {
    "stalling": "Pay more for the win, or pay for progress (`shaping`) and not for position.",
    "crashing": "Make a crash cost more than all that it saves.",
}


class Finding(NamedTuple):
    kind: str  # "value", "gradient", "flat", "stalling", "crashing" or "untested"
    message: str
    term: str | None = None  # for "value" and "gradient"


class Comparison(NamedTuple):
    """Mean discounted returns from the same states."""

    winning: float
    instead: float
    fights: int  # in which both pilots did as they meant to


@dataclasses.dataclass(frozen=True, repr=False)
class RewardCheck:
    findings: tuple[Finding, ...]
    ranges: dict[str, tuple[float, float]]  # each term's least and greatest finite value in flight
    comparisons: dict[str, Comparison]  # by what is done in place of winning
    flat_share: float  # of the starts at which no manoeuvre pays more than another
    discount: float

    @property
    def passed(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.passed  # or `assert check(...)` could never fail

    def __repr__(self) -> str:
        title = f"return at discount {self.discount:g}"
        width = max(map(len, [title, *self.ranges, *self.comparisons]))

        def row(name: str, *cells: str | float) -> str:
            cells = tuple(cell if isinstance(cell, str) else f"{cell:.4g}" for cell in cells)
            return f"{one_line(name):<{width}}" + "".join(f"{cell:>12}" for cell in cells)

        lines = [
            "The reward passed." if self.passed else "The reward FAILED.",
            *(f"- {finding.kind}: {finding.message}" for finding in self.findings),
            "",
            row("term", "least", "greatest"),
            *(row(name, *ends) for name, ends in self.ranges.items()),
            "",
            row(title, "pays", "winning"),
            *(row(name, each.instead, each.winning) for name, each in self.comparisons.items()),
            "",
            f"Flat at {self.flat_share:.0%} of the starts.",
        ]
        return "\n".join(lines)


def check(reward: RewardLike, env: Env | None = None, discount: float = 0.98) -> RewardCheck:
    """Try `reward` at hard poses and on scripted flights, for a learner with this `discount`.

    The flights have the environment's rules, flight and start. They are flown without
    deviations against an opponent that flies straight, so that winning is there for the taking.
    """
    env = make("straight-v0") if env is None else env
    require_env(env)
    require_scalar("discount", discount)
    require_range("discount", discount, 0, 1, "(]")
    # Stripped of all that plays no part, so that environments and rewards share the flights.
    bare: dict = {"deviations": None, "sensor": None, "reward": None, "name": "check"}
    arena = dataclasses.replace(
        env, opponent=Straight(), observation=Observation(), actions="controls", **bare
    )
    judge = dataclasses.replace(arena, reward=as_reward(reward, env))
    steps = min(_STEPS * math.ceil(int(env.rule.episode_steps) / _STEPS), _MOST_STEPS)
    flown = flights(arena, steps=steps)
    terms, at_poses, is_smooth = jax.device_get(_try(judge, flown, hard_poses(arena)))

    shape = len(FLIGHTS), STARTS, steps
    outcomes = np.reshape(np.asarray(flown.outcome), shape)
    has_ended = outcomes != Outcome.RUNNING
    counts = np.cumsum(has_ended, axis=-1) <= has_ended  # up to each flight's first ending
    terms = {name: term.reshape(shape).astype(float) for name, term in terms.items()}
    in_flight = {name: term[counts] for name, term in terms.items()}
    # What is not finite has a finding of its own, and should not hide the others.
    rewards = np.sum([np.where(counts & np.isfinite(t), t, 0.0) for t in terms.values()], axis=0)
    endings = np.where(counts, outcomes, 0).max(axis=-1)
    endings[endings == Outcome.RUNNING] = Outcome.TIMEOUT  # of an episode longer than the flights

    flat_share = _flat_share(rewards, counts & ~has_ended)
    comparisons, tempting = _compare(rewards * float(discount) ** np.arange(steps), endings)
    findings = *_not_finite(in_flight, at_poses, is_smooth), *_flat(flat_share), *tempting
    ranges = {name: _finite_range(values) for name, values in in_flight.items()}
    return RewardCheck(findings, ranges, comparisons, flat_share, float(discount))


@jit
def _try(env: Env, flown: Transition, poses: Transition) -> tuple[dict, dict, dict]:
    """By term: the values in flight, those at the poses, and whether the gradient is finite."""

    first = REWARD.init(env.reward, jax.random.key(0))

    def terms(t: Transition) -> dict[str, Array]:
        return env.score(first, t)[1]

    def along(key: Array, flight: Transition) -> dict[str, Array]:
        if not jax.tree.leaves(first):
            return jax.vmap(terms)(flight)
        return jax.lax.scan(env.score, REWARD.init(env.reward, key), flight)[1]

    def is_smooth(name: str, t: Transition) -> Array:
        # The simulator's own gradients are finite, so those for the transition tell all.
        slope = jax.grad(lambda t: terms(t)[name], allow_int=True)(t)
        moving = [
            (f.own, f.opponent, f.own_attitude, f.opponent_attitude, f.geometry)
            for f in (slope, slope.before)
        ]
        leaves = jax.tree.leaves((moving, slope.own_loads, slope.opponent_loads))
        return jnp.isfinite(jnp.stack(leaves)).all()

    at_poses = jax.vmap(terms)(poses)
    smooth = jax.vmap(lambda t: {name: is_smooth(name, t) for name in at_poses})(poses)
    keys = jax.vmap(jax.random.key)(jnp.arange(len(flown.step)) % STARTS)
    return jax.vmap(along)(keys, flown), at_poses, smooth


def _finite_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (math.nan, math.nan)


def _poses(is_bad: np.ndarray) -> list[str]:
    return list(dict.fromkeys(HARD_POSES[index][0] for index in np.flatnonzero(is_bad)))


def _not_finite(in_flight: dict, at_poses: dict, is_smooth: dict) -> Iterator[Finding]:
    for name, values in in_flight.items():
        is_finite, share = np.isfinite(at_poses[name]), np.mean(~np.isfinite(values))
        places = _poses(~is_finite) + [f"in {100 * share:.2g}% of the steps flown"] * bool(share)
        if places:
            yield Finding("value", f"{name!r} is NaN or infinite: {', '.join(places)}.", name)
        if places := _poses(is_finite & ~is_smooth[name]):
            message = (
                f"{name!r} has a NaN or infinite gradient: {', '.join(places)}. "
                "The usual causes are arccos at ±1, and sqrt, norm or arctan2 at 0."
            )
            yield Finding("gradient", message, name)


def _flat_share(rewards: np.ndarray, is_running: np.ndarray) -> float:
    held = rewards[[FLIGHTS.index(flight) for flight in HELD], :, :_FIRST_STEPS].mean(axis=-1)
    span = np.ptp(np.quantile(rewards[is_running], [0.05, 0.95])) if is_running.any() else 0.0
    return float(np.mean(np.ptp(held, axis=0) <= _FLAT * span))


def _flat(share: float) -> Iterator[Finding]:
    if share > _MOST_FLAT:
        message = (
            f"at {share:.0%} of the starts all manoeuvres pay about the same, so nothing shows "
            "a learner the way. Add a term that has a slope there, as `potential` does."
        )
        yield Finding("flat", message)


def _compare(discounted: np.ndarray, endings: np.ndarray) -> tuple[dict, list[Finding]]:
    comparisons, findings = {}, []
    for name, (kind, ending, flight) in _TEMPTATIONS.items():
        winner, other = FLIGHTS.index(flight._replace(tactic="win")), FLIGHTS.index(flight)
        went_well = (endings[winner] == Outcome.WIN) & (endings[other] == ending)
        if not went_well.any():
            continue
        pair = discounted[[winner, other]][:, went_well]
        winning, instead = pair.sum(axis=-1).mean(axis=-1).tolist()
        comparisons[name] = Comparison(winning, instead, int(went_well.sum()))
        if winning - instead <= _ROUNDING * np.abs(pair).sum(axis=-1).mean():
            message = f"{name} pays {instead:.4g}, and winning {winning:.4g}. {_ADVICE[kind]}"
            findings.append(Finding(kind, message))
    for kind in sorted(_ADVICE.keys() - {_TEMPTATIONS[name].kind for name in comparisons}):
        message = f"the scripted pilots could not show both {kind} and winning in this environment."
        findings.append(Finding("untested", message))
    return comparisons, findings
