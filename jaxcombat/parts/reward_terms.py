"""Rewards made of other rewards. Each is a pytree whose weights are leaves, to be swept freely."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat._xla.snapshot import snapshot
from jaxcombat.checks import look_up, require_known, require_range, require_scalar
from jaxcombat.env.env import example_transition
from jaxcombat.env.scenarios import make
from jaxcombat.game.fight import Fight, Transition
from jaxcombat.game.flight import Number
from jaxcombat.parts.rewards import REWARDS, Terms


class Weighted(struct.PyTreeNode):
    reward: Callable
    weights: dict[str, Array]  # [] each, by term

    def __call__(self, t: Transition) -> Terms:
        terms = _terms(self.reward, t)
        if terms.keys() != self.weights.keys():  # as after an edit to a global that it reads
            raise ValueError("its terms have changed. Call weighted again.")
        return {name: self.weights[name] * term for name, term in terms.items()}


class Sum(struct.PyTreeNode):
    unnamed: tuple[Callable, ...]
    named: dict[str, Callable]

    def __call__(self, t: Transition) -> Terms:
        parts = [_terms(reward, t) for reward in self.unnamed]
        parts += [_renamed(_terms(reward, t), name) for name, reward in self.named.items()]
        total: Terms = {}
        for terms in parts:
            if both := sorted(total.keys() & terms.keys()):
                raise ValueError(
                    f"two of the added rewards have a term {both[0]!r}. "
                    "Give one of them by keyword, as in add(first, extra=second)."
                )
            total |= terms
        return total


class Shaping(struct.PyTreeNode):
    potential: Callable[[Fight], Any]
    discount: Array  # []

    def __call__(self, t: Transition) -> Terms:
        before, after = _terms(self.potential, t.before), _terms(self.potential, t.after)
        # Nothing follows a termination, so its potential is 0. A learner looks past a timeout.
        return {
            name: self.discount * jnp.where(t.terminated, 0.0, after[name]) - before[name]
            for name in after
        }


def weighted(reward: Any, /, weight: Number = 1.0, **term_weights: Number) -> Weighted:
    """`reward` with all its terms times `weight`, and those named times their own weights too."""
    reward = _as_function(reward)
    # Every term gets a weight, so that all weightings of one reward have one structure.
    example = example_transition(make("straight-v0", deviations=None))
    _, terms = snapshot("reward", reward, _terms, example)
    for name in term_weights:
        require_known("term", name, terms)
    overall = _number("weight", weight)
    weights = {name: _number(f"The weight of {name}", term_weights.get(name, 1)) for name in terms}
    return Weighted(reward, {name: overall * each for name, each in weights.items()})


def add(*rewards: Any, **named: Any) -> Sum:
    """All the terms of several rewards. A keyword names a lone term, and prefixes several."""
    if not rewards and not named:
        raise TypeError("add needs at least one reward.")
    return Sum(tuple(map(_as_function, rewards)), {k: _as_function(v) for k, v in named.items()})


def shaping(potential: Callable[[Fight], Any], discount: Number) -> Shaping:
    """discount · potential(after) - potential(before), from a function of a fight.

    With the learner's own discount, adding this leaves the best policy as it was (Ng et al., 1999).
    """
    if not callable(potential):
        raise TypeError(f"The potential must be a function of a fight, not {potential!r}.")
    require_range("discount", discount, 0, 1, "(]")
    return Shaping(potential, _number("discount", discount))


def _as_function(reward: Any) -> Callable:
    if isinstance(reward, str):
        return look_up("reward", reward, REWARDS)
    if not callable(reward):
        raise TypeError(f"A reward must be a built-in's name or a function, not {reward!r}.")
    return reward


def _number(name: str, value: Number) -> Array:
    require_scalar(name, value)
    require_range(name, value, ends="()")
    return jnp.asarray(value, float)  # or a whole number would be traced as a constant


def _terms(function: Callable, fight: Fight) -> Terms:
    """A lone number is named after its function."""
    values = function(fight)
    if isinstance(values, Mapping):
        return dict(values)
    source = getattr(function, "func", function)
    return {getattr(source, "__name__", type(source).__name__): values}


def _renamed(terms: Terms, name: str) -> Terms:
    return {name if len(terms) == 1 else f"{name}.{term}": value for term, value in terms.items()}
