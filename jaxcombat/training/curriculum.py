"""A first opponent to learn from. Against `genetic` alone, a learner only learns to keep away."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxcombat.sim.env import Env
from jaxcombat.sim.parts import as_pilot
from jaxcombat.sim.pilots import Switch
from jaxcombat.sim.rewards import DEFEAT_VALUE, shaped


class Curriculum(struct.PyTreeNode):
    """A hook: `expert` is the opponent until `iterations` have passed.

    Meanwhile `shaped` values a mutual lock at 0, so that the learner dares to close in.
    """

    iterations: int
    mutual: Array  # what a mutual lock is worth afterwards

    @classmethod
    def before(cls, env: Env, iterations: int) -> tuple["Curriculum", Env]:
        """The hook, and `env` with the leaves that it sets."""
        opponent = Switch((as_pilot("expert", env), env.opponent), jnp.int32(0))
        mutual = getattr(env.reward, "keywords", {}).get("mutual", DEFEAT_VALUE)
        hook = cls(iterations, jnp.asarray(mutual, env.dtype))
        return hook, hook(dataclasses.replace(env, opponent=opponent), None, jnp.int32(0))

    def __call__(self, env: Env, learner: Any, iteration: Array) -> Env:
        is_over = iteration >= self.iterations
        env = dataclasses.replace(env, opponent=env.opponent.replace(choice=jnp.int32(is_over)))
        if getattr(env.reward, "func", None) is not shaped:
            return env
        return dataclasses.replace(env, reward=Partial(shaped, mutual=is_over * self.mutual))
