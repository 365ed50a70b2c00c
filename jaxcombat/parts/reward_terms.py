"""Rewards made of other rewards. Each is a pytree whose weights are leaves, to be swept freely."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxcombat._xla.snapshot import snapshot
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.checks import look_up, name_of, require_known, require_range, require_scalar
from jaxcombat.game.fight import Fight, Transition, example_transition
from jaxcombat.game.memory import REWARD
from jaxcombat.parts.protocols import RewardLike, Scalars, Terms
from jaxcombat.parts.rewards import REWARDS


class _Combination(struct.PyTreeNode):
    """It holds its rewards' memories. If they have none, it is a plain function too."""

    def __call__(self, t: Transition) -> Terms:
        memory = jax.eval_shape(lambda: REWARD.init(self, jax.random.key(0)))
        if jax.tree.leaves(memory):
            raise TypeError("A reward with a memory is no function. Combine it by `add`.")
        return REWARD.call(self, memory, t)[1]


class Weighted(_Combination):
    reward: object
    weights: dict[str, Array]  # [] each, by term

    def init(self, key: Key) -> object:
        return REWARD.init(self.reward, key)

    def score(self, memory: object, t: Transition) -> tuple[object, Terms]:
        memory, terms = _score(self.reward, memory, t)
        if terms.keys() != self.weights.keys():  # as after an edit to a global that it reads
            raise ValueError("its terms have changed. Call weighted again.")
        return memory, {name: self.weights[name] * term for name, term in terms.items()}


class Sum(_Combination):
    unnamed: tuple
    named: dict[str, object]

    def init(self, key: Key) -> list:
        rewards = enumerate(self._rewards, 1000)  # clear of the children that other seats draw
        return [REWARD.init(reward, Stream.of(key).child(i).key) for i, (_, reward) in rewards]

    def score(self, memories: list, t: Transition) -> tuple[list, Terms]:
        total: Terms = {}
        later = []
        for (name, reward), memory in zip(self._rewards, memories, strict=True):
            memory, terms = _score(reward, memory, t)
            terms = _renamed(terms, name) if name else terms
            if both := sorted(total.keys() & terms.keys()):
                raise ValueError(
                    f"two of the added rewards have a term {both[0]!r}. "
                    "Give one of them by keyword, as in add(first, extra=second)."
                )
            total |= terms
            later.append(memory)
        return later, total

    @property
    def _rewards(self) -> list[tuple[str, object]]:
        return [("", reward) for reward in self.unnamed] + sorted(self.named.items())


class Shaping(struct.PyTreeNode):
    potential: Callable[[Fight], Scalars]
    discount: Array  # []

    def __call__(self, t: Transition) -> Terms:
        before, after = (_score(self.potential, (), fight)[1] for fight in (t.before, t.after))
        # Nothing follows a termination, so its potential is 0. A learner looks past a timeout.
        return {
            name: self.discount * jnp.where(t.terminated, 0.0, after[name]) - before[name]
            for name in after
        }


def weighted(reward: RewardLike, /, weight: ArrayLike = 1.0, **term_weights: ArrayLike) -> Weighted:
    """`reward` with all its terms times `weight`, and those named times their own weights too."""
    part = _as_part(reward)
    # Every term gets a weight, so that all weightings of one reward have one structure.
    terms = snapshot("reward", part, _first_terms, example_transition(jnp.result_type(1.0))).shapes
    for name in term_weights:
        require_known("term", name, terms)
    overall = _number("weight", weight)
    weights = {name: _number(f"The weight of {name}", term_weights.get(name, 1)) for name in terms}
    return Weighted(part, {name: overall * each for name, each in weights.items()})


def add(*rewards: RewardLike, **named: RewardLike) -> Sum:
    """All the terms of several rewards. A keyword names a lone term, and prefixes several."""
    if not rewards and not named:
        raise TypeError("add needs at least one reward.")
    return Sum(tuple(map(_as_part, rewards)), {k: _as_part(v) for k, v in named.items()})


def shaping(potential: Callable[[Fight], Scalars], discount: ArrayLike) -> Shaping:
    """discount · potential(after) - potential(before), from a function of a fight.

    With the learner's own discount, adding this leaves the best policy as it was (Ng et al., 1999).
    """
    if not callable(potential):
        raise TypeError(f"The potential must be a function of a fight, not {potential!r}.")
    require_range("discount", discount, 0, 1, "(]")
    return Shaping(potential, _number("discount", discount))


def _as_part(reward: RewardLike) -> object:
    if isinstance(reward, str):
        return look_up("reward", reward, REWARDS)
    if isinstance(reward, type) or not (callable(reward) or REWARD.has_memory(reward)):
        raise TypeError(
            "A reward must be a built-in's name or a function, or an object with init and score, "
            f"not {reward!r}."
        )
    return reward


def _number(name: str, value: ArrayLike) -> Array:
    require_scalar(name, value)
    require_range(name, value, ends="()")
    return jnp.asarray(value, float)  # or a whole number would be traced as a constant


def _score(reward: object, memory: object, t: Fight) -> tuple[object, Terms]:
    """A lone number is named after its function."""
    memory, values = REWARD.call(reward, memory, t)
    return memory, dict(values) if isinstance(values, Mapping) else {name_of(reward): values}


def _first_terms(reward: object, t: Transition) -> Terms:
    return _score(reward, REWARD.init(reward, jax.random.key(0)), t)[1]


def _renamed(terms: Terms, name: str) -> Terms:
    return {name if len(terms) == 1 else f"{name}.{term}": value for term, value in terms.items()}
