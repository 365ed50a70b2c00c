"""Deep Q-learning, trained by gradient descent or by an extended Kalman filter.

The equation numbers are those of "Research on Deep Q-Network Hybridization with Extended Kalman
Filter in Maneuvering Decision of Unmanned Combat Aerial Vehicles".
"""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxcombat._xla.streams import hashed_key
from jaxcombat.agents.learning import filter_metrics, repeat_once_warm, stall
from jaxcombat.agents.networks import MLP, Params, apply_head, init_head
from jaxcombat.agents.optimizers import as_optimizer, descend, init_optimizer
from jaxcombat.agents.protocol import Experience, Metrics, Task
from jaxcombat.agents.replay import Replay, Windows
from jaxcombat.agents.settings import OffPolicy, leaf, pace, power_of_two, static
from jaxcombat.ekf.types import Predict

Choice = tuple[Array, Array]  # an observation and the action taken on it, or a batch of them

GREEDY = -1  # in place of a random action


class QFunction(struct.PyTreeNode):
    """The trained controller: called on an observation, it picks the action of highest value."""

    weights: Params
    network: nn.Module = struct.field(pytree_node=False)

    def values(self, obs: Array) -> Array:
        """From [..., features], each action's value [..., actions], in scaled reward."""
        return apply_head(self.network, self.weights, obs)

    def value(self, obs: Array, action: Array) -> Array:
        values = self.values(obs)
        # A mask, since the gradient of an index is a scatter, which is slow.
        return jnp.sum(values, -1, where=action[..., None] == jnp.arange(values.shape[-1]))

    def __call__(self, obs: Array) -> Array:
        return jnp.argmax(self.values(obs), -1).astype(jnp.int32)


def _best_value(function: QFunction, reward_scale: Array, obs: Array) -> Array:
    return jnp.max(function.values(obs)) / reward_scale


class Learner(struct.PyTreeNode):
    online: Params
    target: Params  # follows `online` slowly
    rule_state: Any  # the optimiser's moments, or the filter's covariance
    updates: Array  # [] int32


class DQNState(struct.PyTreeNode):
    learner: Learner
    replay: Replay
    held: Array  # [num_envs] int32, the random action that each is repeating, or GREEDY
    action_size: int = struct.field(pytree_node=False)


class DQN(OffPolicy):
    """The learner's settings. `docs/dqn.md` explains each.

    `network` is a Flax module from one observation to one value for each action.
    With `update_rule="ekf"` the filter takes the place of the optimiser.
    """

    target_rate: float = leaf(None)  # the share of the way that the target moves
    target_period: int = 1  # updates between its moves; with target_rate=1 they are copies
    epsilon_start: float = 0.95  # the share of actions that are random
    epsilon_end: float = 0.1
    epsilon_steps: int = leaf(None)  # transitions over which ε falls
    exploration_hold: float = 16.0  # mean steps between draws of ε's coin; 1 is plain ε-greedy
    double_q: bool = static(True)  # the online network picks the action that the target scores
    n_step: int = static(4)  # rewards summed before the bootstrap
    hidden_sizes: tuple[int, ...] = static((64, 64))  # of the default network
    network: nn.Module | None = static(None)

    learning_rate: float = 6e-3

    def configure(self, task: Task) -> "DQN":
        if not task.discrete:
            raise ValueError(
                f"DQN needs actions='manoeuvres', but the scenario has actions={task.actions!r}. "
                "Pass actions='manoeuvres' to make, or train 'td3-lstm' on continuous actions."
            )
        if self._is_filtered and self.optimizer not in ("adam", None):
            raise ValueError(
                "The filter takes the place of the optimizer. Leave optimizer out, or train 'dqn'."
            )
        if not isinstance(self.double_q, bool):
            raise TypeError(f"double_q must be True or False, not {self.double_q!r}.")
        count = task.num_envs
        batch = max(1024, min(count, 4096))
        usual = {"batch_size": batch, "target_rate": 0.1}
        usual["epsilon_steps"] = round(300 * count / max(pace(count), 1) ** 0.5)
        usual |= {"slowing_steps": math.inf}
        usual["updates_per_step"] = power_of_two(pace(count) / 2, 1, 4)
        if self._by_layers:  # It fits its targets quickly, and so gains from fresher ones.
            usual |= {"target_rate": 0.25, "epsilon_steps": 80 * count, "prior_variance": 0.01}
            usual["buffer_size"] = max(2**17, 128 * count)
        elif self._is_filtered:  # The other forms pay far more for each sample.
            usual["batch_size"] = 64
        return self.sized(task, self.n_step, **usual)

    def init(self, key: Array, task: Task) -> DQNState:
        obs = jnp.zeros(task.observation_size, jnp.float32)
        network = self._network(task.action_size)
        weights = init_head("network", network, task.action_size, hashed_key(key), obs)
        optimize = functools.partial(init_optimizer, self._optimizer, is_error=True)
        rule_state = self._filter.init(weights) if self._is_filtered else optimize(weights)
        return DQNState(
            Learner(weights, weights, rule_state, jnp.int32(0)),
            Replay.empty(self.rows(task), task.blank()),
            jnp.arange(task.num_envs, dtype=jnp.int32) % task.action_size,
            task.action_size,
        )

    def act(self, state: DQNState, key: Array, obs: Array) -> tuple[DQNState, Array]:
        best = QFunction(state.learner.online, self._network(state.action_size))(obs)
        renew, coin, pick = jax.random.uniform(hashed_key(key), (3, len(obs)))
        random = (pick * state.action_size).astype(jnp.int32)
        drawn = jnp.where(coin < self.epsilon(state.replay), random, GREEDY)
        # Random actions that change at every step cancel out, and lead nowhere new.
        held = jnp.where(renew * self.exploration_hold < 1, drawn, state.held)
        return state.replace(held=held), jnp.where(held == GREEDY, best, held)

    def update(
        self, state: DQNState, key: Array, experience: Experience
    ) -> tuple[DQNState, Metrics]:
        state = state.replace(replay=state.replay.add(experience))
        now = self.after(state.replay.written, len(experience.reward))
        learn = functools.partial(now._learn, self._network(state.action_size), state.replay)
        is_warm = self.is_warm(state.replay, self.n_step)
        times = self.updates_per_step
        learner, metrics = repeat_once_warm(learn, state.learner, key, times, is_warm)
        return state.replace(learner=learner), metrics | {"epsilon": self.epsilon(state.replay)}

    def policy(self, state: DQNState) -> QFunction:
        # The target network is a running mean of the online one, and flies more steadily.
        return QFunction(state.learner.target, self._network(state.action_size))

    def value(self, state: DQNState) -> Partial:
        return Partial(_best_value, self.policy(state), jnp.float32(self.reward_scale))

    def problem(self, state: DQNState) -> str | None:
        return stall(state.learner.rule_state) if self._is_filtered else None

    def epsilon(self, replay: Replay) -> Array:
        """The share of actions that are random now. It is 1 while the buffer warms up."""
        num_envs = replay.steps.reward.shape[1]
        progress = jnp.minimum(replay.written * (num_envs / self.epsilon_steps), 1)
        epsilon = self.epsilon_start + progress * (self.epsilon_end - self.epsilon_start)
        return jnp.where(self.is_warm(replay, self.n_step), epsilon, 1.0)

    def targets(self, online: QFunction, target: QFunction, windows: Windows) -> Array:
        """The return [count] of each window's first step, bootstrapped after its last valid one.

        Only a termination stops the bootstrap: a timeout does not.
        """
        steps, length = windows.steps, jnp.sum(windows.valid, 0)
        discounts = self.discount ** jnp.arange(len(windows.valid))[:, None]
        rewards = jnp.sum(discounts * steps.reward, 0, where=windows.valid)
        last = jax.tree.map(lambda array: array[length - 1, jnp.arange(len(length))], steps)
        chooser = online if self.double_q else target
        later = target.value(last.next_obs, chooser(last.next_obs))
        later = jnp.where(last.terminated, 0, self.discount**length * later)
        return self.reward_scale * rewards + later

    def _learn(
        self, network: nn.Module, replay: Replay, learner: Learner, key: Array
    ) -> tuple[Learner, Metrics]:
        windows = replay.sample(key, self.batch_size, self.n_step)
        functions = QFunction(learner.online, network), QFunction(learner.target, network)
        targets = self.targets(*functions, windows)

        def predict(weights: Params, choice: Choice) -> Array:
            return QFunction(weights, network).value(*choice)

        fit = self._correct if self._is_filtered else self._descend
        choices = windows.steps.obs[0], windows.steps.action[0]
        online, rule_state, metrics = fit(learner, predict, choices, targets)
        updates = learner.updates + 1
        rate = jnp.where(updates % self.target_period == 0, self.target_rate, 0)
        target = optax.incremental_update(online, learner.target, rate)
        return Learner(online, optax.tree.cast_like(target, online), rule_state, updates), metrics

    def _descend(
        self, learner: Learner, predict: Predict, choices: Choice, targets: Array
    ) -> tuple[Params, object, Metrics]:
        """A step down the squared error. As printed, Eq. 12 lacks the gradient's minus sign."""

        def error(weights: Params) -> tuple[Array, None]:
            return jnp.mean((predict(weights, choices) - targets) ** 2), None

        weights, state, (loss, _) = descend(
            self._optimizer, error, learner.online, learner.rule_state, is_error=True
        )
        return weights, state, {"loss": loss, "value": jnp.mean(targets)}

    def _correct(
        self, learner: Learner, predict: Predict, choices: Choice, targets: Array
    ) -> tuple[Params, object, Metrics]:
        """A step of the filter. The paper leaves its measurement undefined: ours is the target."""
        weights, state, info = self._filter.update(
            learner.online, learner.rule_state, predict, choices, targets
        )
        return weights, state, filter_metrics(info, loss=info.loss, value=jnp.mean(targets))

    def _network(self, action_size: int) -> nn.Module:
        return self.network or MLP(action_size, self.hidden_sizes)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return as_optimizer(self.optimizer, self.learning_rate)
