"""The learners' settings. A name means the same in every learner that has it."""

import math
from typing import Any, Self, TypeVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxcombat.agents.networks import as_linen
from jaxcombat.agents.optimizers import OPTIMIZERS, Optimizer
from jaxcombat.agents.protocol import Task
from jaxcombat.agents.replay import Replay
from jaxcombat.checks import require_count, require_known, require_range
from jaxcombat.ekf import EKF, ekf

Settings = TypeVar("Settings", bound=struct.PyTreeNode)

FIRST_SIGHT = 12  # steps: 1 / (1 - discount) at the start
SLOWEST = 0.05  # of the first rates
_RATES = ("learning_rate", "target_rate")

_RANGES = {
    (0, 1, "[)"): "discount",
    (0, 1, "[]"): "trace_decay epsilon_start epsilon_end",
    (0, 1, "(]"): "target_rate average_rate",
    (0, math.inf, "()"): "reward_scale learning_rate max_gradient_norm clip initial_spread",
    (0, math.inf, "[)"): """foresight_steps value_weight entropy_weight saturation_penalty
        exploration_noise target_noise target_noise_clip""",
    (0, math.inf, "(]"): "slowing_steps",
    (1, math.inf, "[)"): "exploration_hold",
}
_COUNTS = """memory_size horizon epochs minibatches batch_size updates_per_step policy_delay window
    n_step target_period epsilon_steps"""


def static(default: object) -> Any:
    """A setting that fixes shapes or code. The others are leaves, which can be swept."""
    return struct.field(pytree_node=False, default=default)


def leaf(default: object) -> Any:
    return struct.field(default=default)


def checked(agent: Settings, **sizes: float | str) -> Settings:
    """A checked copy, with `sizes` wherever the user left one open."""
    sizes = {"discount": 0.98, "foresight_steps": 0.0, "optimizer": "adam", **sizes}
    changes: dict = {name: size for name, size in sizes.items() if getattr(agent, name) is None}
    for name, value in (vars(agent) | changes).items():
        for limits, names in _RANGES.items():
            if name in names.split():
                require_range(name, value, *limits)
        if name in _COUNTS.split():
            require_count(name, value, 0 if name == "memory_size" else 1)
        elif name == "optimizer" and isinstance(value, str):
            require_known(name, value, OPTIMIZERS)
        elif name in ("actor", "critic", "network") and value is not None:
            changes[name] = as_linen(name, value)
    if not isinstance(hidden_sizes := vars(agent)["hidden_sizes"], tuple | list):
        raise TypeError(f"hidden_sizes is a tuple such as (64, 64), not {hidden_sizes!r}.")
    for size in hidden_sizes:
        require_count("Each of hidden_sizes", size)
    return agent.replace(hidden_sizes=tuple(hidden_sizes), **changes)


def pace(num_envs: int) -> float:
    """How many times as much an iteration teaches as with 256 fights. Defaults follow from it."""
    return math.sqrt(num_envs / 256)


def power_of_two(size: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(size)), least), most)


class Learning(struct.PyTreeNode):
    """What all the learners share. `configure` fills in each setting that is left at None."""

    discount: float = leaf(None)
    foresight_steps: float = leaf(None)  # over which 1 / (1 - discount) grows to its full length
    learning_rate: float = leaf(None)  # of a built-in optimiser
    slowing_steps: float = leaf(None)  # after which rates are a half, and after twice that a third
    optimizer: Optimizer = static("adam")  # or "muon", or one of optax's

    def after(self, iterations: Array, num_envs: int) -> Self:
        """The settings in force so far into a run. They do not depend on the run's length."""
        steps = (iterations + 1).astype(jnp.float32) * num_envs
        # A learner that looks far ahead while it still loses every fight learns only to keep away.
        grown, full = steps / jnp.maximum(self.foresight_steps, 1e-9), 1 - self.discount
        near = 1 - full * jnp.maximum(1 / (FIRST_SIGHT * full), 1) ** (1 - jnp.minimum(grown, 1))
        share = jnp.maximum(1 / (1 + steps / self.slowing_steps), SLOWEST)
        rates = {name: share * getattr(self, name) for name in _RATES if hasattr(self, name)}
        return self.replace(discount=jnp.where(grown < 1, near, self.discount), **rates)

    @property
    def may_slow(self) -> bool:
        """A rate that its user chose stays as it is, unless `slowing_steps` is chosen too."""
        if self.slowing_steps is not None:
            return self.slowing_steps < math.inf
        return all(getattr(self, name, None) is None for name in _RATES)


class OffPolicy(Learning):
    """What the learners with a replay buffer share."""

    reward_scale: float = 0.1  # brings the default reward's values to about ±10
    batch_size: int = static(None)  # transitions per update
    buffer_size: int = static(None)  # transitions
    warmup_steps: int = static(None)  # transitions of random actions before the first update
    updates_per_step: int = static(None)  # after each step of all environments

    update_rule: str = static("gradient")  # or "ekf": how the values learn

    # For "ekf", as in `jaxcombat.ekf`. `observation_noise` must follow the targets' scale.
    covariance: str = static(None)
    prior_variance: float = leaf(None)
    observation_noise: float = 0.3
    process_noise: float = 0.0
    forgetting: float = leaf(None)

    def sized(self, task: Task, window: int, **sizes: float | str) -> Self:
        require_known("update_rule", self.update_rule, ("gradient", "ekf"))
        usual: dict[str, float | str] = {
            "buffer_size": max(2**18, 128 * task.num_envs),
            "warmup_steps": max(2**12, 32 * task.num_envs),
            "covariance": "layer" if self._by_layers else "neuron",
            "prior_variance": 0.1,
            "forgetting": 0.06 if self._by_layers else 1e-4,  # of information, or else of P
        }
        agent = checked(self, **usual | sizes)
        _ = agent._filter  # which checks its own settings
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

    @property
    def _is_filtered(self) -> bool:
        return self.update_rule == "ekf"

    @property
    def _by_layers(self) -> bool:
        return self._is_filtered and self.covariance in (None, "layer")

    @property
    def _filter(self) -> EKF:
        names = "prior_variance", "observation_noise", "process_noise", "forgetting"
        return ekf(self.covariance, **{name: getattr(self, name) for name in names})
