"""What the learners with a replay buffer share: their sizes and their checks."""

from typing import Self

from flax import struct
from jax import Array

from jaxcombat.agents.learning import static
from jaxcombat.agents.protocol import Task
from jaxcombat.agents.replay import Replay
from jaxcombat.checks import require_count, require_range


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
