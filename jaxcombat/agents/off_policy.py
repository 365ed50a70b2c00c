"""What the learners with a replay buffer share: their sizes, their checks and their rhythm."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat.agents.protocol import Metrics, Task
from jaxcombat.agents.replay import Replay
from jaxcombat.checks import require_count, require_range

Learner = TypeVar("Learner")


def static(default: Any) -> Any:
    """A setting that fixes shapes or code. The others are leaves, which can be swept."""
    return struct.field(pytree_node=False, default=default)


class OffPolicy(struct.PyTreeNode):
    """A size left at None is chosen to suit the number of environments."""

    discount: float = 0.98
    reward_scale: float = 0.1  # brings the default reward's values to about ±10
    batch_size: int = static(None)  # transitions per update
    buffer_size: int = static(None)  # transitions
    warmup_steps: int = static(None)  # transitions of random actions before the first update
    updates_per_step: int = static(1)  # after each step of all environments

    def sized(self, task: Task, window: int, **sizes: int) -> Self:
        """A checked copy, with `sizes` wherever the user left one open."""
        agent = self.replace(**{k: size for k, size in sizes.items() if getattr(self, k) is None})
        require_range("discount", agent.discount, 0, 1)
        require_range("reward_scale", agent.reward_scale, 0, ends="()")
        require_count("batch_size", agent.batch_size)
        require_count("updates_per_step", agent.updates_per_step)
        most = task.num_envs * (2**31 - 1)  # rows are counted in int32
        require_count("buffer_size", agent.buffer_size, 1, most)
        require_count("warmup_steps", agent.warmup_steps, 0, most)
        if agent.rows(task) < window:
            raise ValueError(
                f"buffer_size={agent.buffer_size:,} is shorter than one window of {window} steps "
                f"for each of {task.num_envs:,} environments. It needs {window * task.num_envs:,}."
            )
        return agent

    def rows(self, task: Task) -> int:
        return self.buffer_size // task.num_envs

    def is_warm(self, replay: Replay, window: int) -> Array:
        num_envs = replay.steps.reward.shape[1]
        return replay.written >= max(-(-self.warmup_steps // num_envs), window)

    def repeat(
        self,
        learn: Callable[[Learner, Array], tuple[Learner, Metrics]],
        learner: Learner,
        key: Array,
        is_warm: Array,
    ) -> tuple[Learner, Metrics]:
        """Learn `updates_per_step` times, or not at all while warming up. Averages the metrics."""
        learn = jax.jit(learn)  # traced once, for the shapes and for the loop

        def once_more(index: Array, carry: tuple[Learner, Metrics]) -> tuple[Learner, Metrics]:
            learner, metrics = learn(carry[0], jax.random.fold_in(key, index))
            return learner, {k: v + metrics[k] / self.updates_per_step for k, v in carry[1].items()}

        zero = {name: jnp.zeros(()) for name in jax.eval_shape(learn, learner, key)[1]}
        updates = jnp.where(is_warm, self.updates_per_step, 0)
        learner, metrics = jax.lax.fori_loop(0, updates, once_more, (learner, zero))
        return learner, {**metrics, "updates": updates}
