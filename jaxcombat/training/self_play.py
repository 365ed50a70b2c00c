"""Self-play: the opponent is drawn from the scenario's own and the learner's earlier versions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxcombat._xla.numerics import select
from jaxcombat.agents.learning import write_row
from jaxcombat.agents.protocol import Agent
from jaxcombat.arena.statistics import lead, score
from jaxcombat.checks import name_of
from jaxcombat.env.env import Env
from jaxcombat.game.rules import ENDINGS, Outcome
from jaxcombat.pilots import Mix
from jaxcombat.pilots.mix import Switch, Versions
from jaxcombat.store.plan import Plan

REMEMBERED_EPISODES = 1000  # against each opponent, roughly
LEAST_HARDNESS = 0.05  # so that a beaten opponent is not forgotten
_WIN = ENDINGS.index(Outcome.WIN)


class Pool(Mix):
    """The scripted opponents and then, as its last pilot, `Versions` of the learner."""

    outcomes: Array = None  # type: ignore[assignment]  # [members, 6], the learner's; they fade
    born: Array = None  # type: ignore[assignment]  # [versions] int32 iteration; -1 if vacant

    @property
    def versions(self) -> Versions:
        return self.pilots[-1]

    def with_versions(self, **changes: object) -> "Pool":
        return self.replace(pilots=(*self.pilots[:-1], self.versions.replace(**changes)))

    @property
    def win_rates(self) -> Array:
        """[members]. A timeout is no win, and a stranger counts as an even match."""
        return (self.outcomes[:, _WIN] + 0.5) / (self.outcomes.sum(1) + 1)

    def counted(self, memory: tuple, outcome: Array) -> "Pool":
        """With a step's outcomes [num_envs] added, for fights in which it had this memory."""
        choice, (*scripted, (version, _)) = memory
        member = jnp.where(choice < len(scripted), choice, choice + version)
        flew = jax.nn.one_hot(member, len(self.outcomes), dtype=jnp.float32)
        ended = flew.T @ (outcome[:, None] == jnp.array(ENDINGS))
        fading = jnp.exp(-ended.sum(1, keepdims=True) / REMEMBERED_EPISODES)
        return self.replace(outcomes=fading * self.outcomes + ended)

    def standings(self, num_envs: int, delay: int = 0) -> dict[str, dict[str, float]]:
        """Each member's share of new episodes, the learner's wins against it, and its rating.

        `delay` is the iteration at which self-play began.
        """
        names = [name_of(pilot) for pilot in self.pilots[:-1]]
        names = [n if names.count(n) == 1 else f"{n} {i + 1}" for i, n in enumerate(names)]
        names += [f"self at {num_envs * (delay + int(when)):,}" for when in self.born if when >= 0]
        shares = np.append(self.weights[:-1], self.weights[-1] * self.versions.weights)
        outcomes = np.asarray(self.outcomes)
        points = outcomes @ score(np.array(ENDINGS))
        ratings = lead(outcomes.sum(1) - points, points)
        columns: dict = {"share": shares, "win_rate": self.win_rates, "rating": ratings}
        return {
            name: {column: float(values[index]) for column, values in columns.items()}
            for index, name in enumerate(names)
        }


def pool_of(opponent: object) -> Pool | None:
    """Behind a curriculum the pool is the last of a `Switch`."""
    last = opponent.pilots[-1] if isinstance(opponent, Switch) else opponent
    return last if isinstance(last, Pool) else None


def count_endings(opponent: object, memory: Any, outcome: Array) -> object:
    """The opponent after a step. Only a pool keeps count, and only while it is the one to fly."""
    pool = pool_of(opponent)
    if pool is None:
        return opponent
    if not isinstance(opponent, Switch):
        return pool.counted(memory, outcome)
    pool = pool.counted(memory[-1], jnp.where(opponent.choice > 0, outcome, Outcome.RUNNING.value))
    return opponent.replace(pilots=(*opponent.pilots[:-1], pool))


class SelfPlay(struct.PyTreeNode):
    """The hook. All that it keeps is in the `Pool`, so it resumes with the environment."""

    agent: Agent
    every: int  # iterations between versions
    share: float  # of episodes against versions
    odds: Array  # [scripted], the user's weights

    @classmethod
    def before(cls, plan: Plan) -> tuple["SelfPlay", Env]:
        """The hook, and the plan's environment with a vacant pool."""
        mix, schedule, size = plan.env.opponent, plan.schedule, plan.schedule.pool_size
        mix = mix if isinstance(mix, Mix) else Mix((mix,), jnp.ones(1, jnp.float32))
        vacant = jax.tree.map(
            lambda leaf: jnp.zeros_like(leaf, shape=(size, *leaf.shape)), plan.controller_shapes()
        )
        stacked = plan.policy(vacant)
        versions = Versions(stacked, jnp.zeros(size, jnp.float32), jnp.int32(0))
        pool = Pool(
            pilots=(*mix.pilots, versions),
            weights=jnp.zeros(len(mix.pilots) + 1, jnp.float32),
            outcomes=jnp.zeros((len(mix.pilots) + size, len(ENDINGS)), jnp.float32),
            born=jnp.full(size, -1, jnp.int32),
        )
        every = schedule.iterations(schedule.snapshot_every)
        hook = cls(plan.agent, every, schedule.pool_share, mix.weights)
        return hook, dataclasses.replace(plan.env, opponent=pool)

    def __call__(self, env: Env, learner: object, iteration: Array) -> Env:
        pool = self._admit(env.opponent, learner, iteration)  # type: ignore[arg-type]
        return dataclasses.replace(env, opponent=self._weigh(pool))

    def _admit(self, pool: Pool, learner: object, iteration: Array) -> Pool:
        """When it is due, the present policy takes the oldest version's place."""
        is_due, size = (iteration % self.every == 0) & (iteration > 0), len(pool.born)
        slot = (iteration // self.every - 1) % size
        stacked, structure = jax.tree.flatten(pool.versions.stacked.controller)
        present = jax.tree.leaves(self.agent.policy(learner))
        stacked = write_row(stacked, select(is_due, present, [a[slot] for a in stacked]), slot)
        pool = pool.with_versions(
            stacked=pool.versions.stacked.replace(
                controller=jax.tree.unflatten(structure, stacked)
            ),
            count=jnp.minimum(iteration // self.every, size),
        )
        is_new = is_due & (jnp.arange(-len(self.odds), size) == slot)
        return pool.replace(
            outcomes=jnp.where(is_new[:, None], 0, pool.outcomes),
            born=jnp.where(is_new[-size:], iteration, pool.born),
        )

    def _weigh(self, pool: Pool) -> Pool:
        """Within each of the two groups, the less often one is beaten the more often it is met."""
        hardness = LEAST_HARDNESS + 1 - pool.win_rates
        scripted, versions = jnp.split(hardness, [len(self.odds)])
        scripted, versions = scripted * self.odds, jnp.where(pool.born >= 0, versions, 0)
        share = jnp.where(pool.versions.count > 0, self.share, 0)
        weights = jnp.append((1 - share) * scripted / scripted.sum(), share).astype(jnp.float32)
        versions /= jnp.maximum(versions.sum(), LEAST_HARDNESS)
        return pool.replace(weights=weights).with_versions(weights=versions)
