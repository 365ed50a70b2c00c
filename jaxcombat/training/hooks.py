"""The built-in hooks. Each replaces leaves of the environment as training goes on."""

import dataclasses

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxcombat.agents.protocol import Agent
from jaxcombat.env.env import Env
from jaxcombat.env.parts import as_pilot
from jaxcombat.parts.rewards import DEFEAT_VALUE, shaped
from jaxcombat.pilots.mix import Switch
from jaxcombat.store.plan import Hook, Plan
from jaxcombat.training.self_play import SelfPlay
from jaxcombat.uncertainty.adversary import worst_case


def staged(plan: Plan) -> tuple[Hook | None, Env]:
    """The hook and the environment that training uses."""
    hook, env, schedule = plan.hook, plan.env, plan.schedule
    if schedule.self_play:
        hook, env = SelfPlay.before(plan)
    if schedule.curriculum_steps:
        hook, env = Curriculum.before(env, schedule.iterations(schedule.curriculum_steps), hook)
    if schedule.adversary != "none":
        hook, env = Adversary.before(env, plan.agent, schedule.adversary == "exact", hook)
    return hook, env


class Curriculum(struct.PyTreeNode):
    """`expert` is the opponent until `iterations` have passed.

    Against `genetic` alone, a learner only learns to keep away. Meanwhile `shaped` values a
    mutual lock at 0, so that the learner dares to close in.
    """

    iterations: int
    mutual: Array  # what a mutual lock is worth afterwards
    other: Hook | None  # the hook that sees to the later opponent, if any

    @classmethod
    def before(cls, env: Env, iterations: int, other: Hook | None) -> tuple["Curriculum", Env]:
        """The hook, and `env` with both opponents."""
        opponent = Switch((as_pilot("expert", env), env.opponent), jnp.int32(0))
        mutual = getattr(env.reward, "keywords", {}).get("mutual", DEFEAT_VALUE)
        hook = cls(iterations, jnp.asarray(mutual, env.dtype), other)
        return hook, dataclasses.replace(env, opponent=opponent)

    def __call__(self, env: Env, learner: object, iteration: Array) -> Env:
        is_over = iteration >= self.iterations
        expert, later = env.opponent.pilots  # type: ignore[attr-defined]
        if self.other is not None:  # whose clock starts when the curriculum ends
            since = jnp.maximum(iteration - self.iterations, 0)
            later = self.other(dataclasses.replace(env, opponent=later), learner, since).opponent
        env = dataclasses.replace(env, opponent=Switch((expert, later), jnp.int32(is_over)))
        if getattr(env.reward, "func", None) is not shaped:
            return env
        return dataclasses.replace(env, reward=Partial(shaped, mutual=is_over * self.mutual))


class Adversary(struct.PyTreeNode):
    """Aims the worst case at the learner's present value, after any other hook has run."""

    agent: Agent
    other: Hook | None

    @classmethod
    def before(
        cls, env: Env, agent: Agent, exact: bool, other: Hook | None
    ) -> tuple["Adversary", Env]:
        """The hook, and `env` with an adversary in its ball."""
        if not hasattr(agent, "value"):
            raise TypeError("Training against an adversary needs an agent with a `value` method.")
        adversary = worst_case(env.deviations, None, exact, getattr(agent, "discount", 1.0))
        return cls(agent, other), env.replace(deviations=adversary)

    def __call__(self, env: Env, learner: object, iteration: Array) -> Env:
        env = env if self.other is None else self.other(env, learner, iteration)
        deviations = env.deviations.replace(value=self.agent.value(learner))  # type: ignore[attr-defined]
        return dataclasses.replace(env, deviations=deviations)
