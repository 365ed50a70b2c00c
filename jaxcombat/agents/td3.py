"""TD3 with an LSTM in front of the actor and of the critics (Zhou et al., Eq. 15 to 21).

Feed-forward TD3 is the same code with `memory_size=0`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxcombat._xla.streams import hashed_key
from jaxcombat.agents.actor import Actor, Head, Memory, Value, Weights, init_weights, remember
from jaxcombat.agents.learning import (
    filter_metrics,
    lambda_returns,
    repeat_once_warm,
    stall,
)
from jaxcombat.agents.networks import (
    LSTM,
    MLP,
    Critic,
    FromNNX,
    Params,
    Recurrent,
    apply_head,
    init_head,
)
from jaxcombat.agents.optimizers import as_optimizer, descend, init_optimizer
from jaxcombat.agents.protocol import Experience, Metrics, Task
from jaxcombat.agents.replay import Replay, Windows
from jaxcombat.agents.settings import OffPolicy, leaf, pace, power_of_two, static
from jaxcombat.checks import require_range

SLOWING_STEPS = 2e5  # by default, at a pace of 1


class Network(struct.PyTreeNode):
    online: Weights
    target: Weights  # follows `online` slowly
    optimizer_state: Any  # of filtered critics: the LSTM's optimiser's, and the heads' filter's


class Learner(struct.PyTreeNode):
    actor: Network
    critic: Network  # one LSTM and two heads
    updates: Array  # [] int32
    actor_loss: Array  # [], of the latest actor update


class TD3State(struct.PyTreeNode):
    learner: Learner
    replay: Replay[Memory]  # training windows start from the stored memory
    memory: Memory
    next_memory: Memory  # set by `act`; `update` stores `memory` and then moves on to this


class TD3(OffPolicy):
    """The learner's settings. `docs/training.md` explains each.

    `actor` maps features to unbounded numbers, which TD3 squashes with tanh. `critic` maps
    (features, action) to one number. Both are Flax modules, written for one sample.
    With `update_rule="ekf"` the critics' heads learn by the filter, and all else by the optimiser.
    """

    reward_scale: float = 0.3
    exploration_noise: float = 0.35
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    target_rate: float = leaf(None)  # τ
    saturation_penalty: float = 5e-4  # ours: keeps tanh where it still has a gradient
    trace_decay: float = 0.7  # ours: λ of the returns within a window; 0 is the paper's
    policy_delay: int = static(2)
    memory_size: int = static(16)
    window: int = static(8)  # consecutive steps per training sequence
    hidden_sizes: tuple[int, ...] = static((64, 64))  # of the default actor and critic
    actor: nn.Module | None = static(None)
    critic: nn.Module | None = static(None)

    def configure(self, task: Task) -> "TD3":
        if task.actions != "continuous":
            raise ValueError(
                f"TD3 needs actions='continuous', but the scenario has actions={task.actions!r}. "
                "Pass actions='continuous' to make, or train 'dqn' on manoeuvres."
            )
        speed = pace(task.num_envs)
        agent = self.sized(
            task,
            self.window,
            batch_size=max(256, min(task.num_envs, 4096)),
            updates_per_step=power_of_two(speed / 2, 1, 4),
            learning_rate=0.02 if self.may_slow else 0.002,
            target_rate=0.5 if self.may_slow else 0.02,
            slowing_steps=SLOWING_STEPS * speed if self.may_slow else math.inf,
        )
        if isinstance(agent.critic, FromNNX):
            raise ValueError(
                "TD3's two critics must start from different weights, and an NNX module has one "
                f"set. Pass its class and arguments: nnx.bridge.to_linen({agent.critic.name}, ...)."
            )
        require_range("batch_size", agent.batch_size, self.window, hint="That is one window.")
        return agent

    def init(self, key: Array, task: Task) -> TD3State:
        keys = jax.random.split(hashed_key(key), 5)
        features = jnp.zeros(task.observation_size + self.memory_size, jnp.float32)
        action = jnp.zeros(task.action_size, jnp.float32)

        def network(key: Array, head: Head) -> Network:
            weights = init_weights(self._lstm, key, task, head)
            return Network(weights, weights, init_optimizer(self._optimizer, weights))

        actor = init_head("actor", self._actor(action.size), action.size, keys[0], features)
        twins = [init_head("critic", self._critic, 1, key, features, action) for key in keys[1:3]]
        critic = network(keys[4], twins)
        if self._is_filtered:
            states = self._optimizer.init(critic.online["lstm"]), self._filter.init(twins)
            critic = critic.replace(optimizer_state=states)
        learner = Learner(
            network(keys[3], actor), critic, updates=jnp.int32(0), actor_loss=jnp.float32(0)
        )
        blank = self._lstm.blank(task.num_envs)
        memory = Memory(blank, blank, jnp.zeros((task.num_envs, task.action_size), jnp.float32))
        replay = Replay.empty(self.rows(task), task.blank(), memory)
        return TD3State(learner, replay, memory, memory)

    def act(self, state: TD3State, key: Array, obs: Array) -> tuple[TD3State, Array]:
        learner, memory = state.learner, state.memory
        inputs = obs[None], memory.last_action[None]
        actor_state, features = remember(self._lstm, learner.actor.online, memory.actor, *inputs)
        # The critics only watch, so that their state can be stored too.
        critic_state, _ = remember(self._lstm, learner.critic.online, memory.critic, *inputs)
        action = jnp.tanh(self._drive(learner.actor.online, features[0], memory.last_action))
        noise = jax.random.normal(hashed_key(key), action.shape, action.dtype)
        is_warm = self.is_warm(state.replay, self.window)
        action = jnp.where(is_warm, action + self.exploration_noise * noise, 0.6 * noise)
        action = jnp.clip(action, -1, 1).astype(jnp.float32)
        return state.replace(next_memory=Memory(actor_state, critic_state, action)), action

    def update(
        self, state: TD3State, key: Array, experience: Experience
    ) -> tuple[TD3State, Metrics]:
        replay = state.replay.add(experience, state.memory)
        memory = state.next_memory.cleared(experience.done)
        learn = functools.partial(self.after(replay.written, len(experience.reward))._learn, replay)
        is_warm = self.is_warm(replay, self.window)
        learner, times = state.learner, self.updates_per_step
        if times % self.policy_delay == 0:  # counted from 0, XLA sees which updates are the actor's
            learner = learner.replace(updates=jnp.int32(0))
        learner, metrics = repeat_once_warm(learn, learner, key, times, is_warm)
        learner = learner.replace(updates=state.learner.updates + metrics["updates"])
        return TD3State(learner, replay, memory, memory), metrics

    def policy(self, state: TD3State) -> Actor:
        # The target network is a running mean of the actor, and flies more steadily.
        action_size = state.memory.last_action.shape[-1]
        return Actor(state.learner.actor.target, self._lstm, self._actor(action_size), action_size)

    def value(self, state: TD3State) -> Value:
        critic, scale = state.learner.critic.target, jnp.float32(self.reward_scale)
        return Value(self.policy(state), critic, scale, self._critic)

    def problem(self, state: TD3State) -> str | None:
        return stall(state.learner.critic.optimizer_state[1]) if self._is_filtered else None

    def _learn(self, replay: Replay, learner: Learner, key: Array) -> tuple[Learner, Metrics]:
        sample_key, noise_key = jax.random.split(key)
        windows = replay.sample(sample_key, self.batch_size // self.window, self.window)
        targets = self._targets(learner, windows, noise_key)
        if self._is_filtered:
            critic, features, metrics = self._correct(learner.critic, windows, targets)
        else:
            error = functools.partial(self._critic_loss, windows, targets)
            critic, (loss, (features, value)) = self._descend(learner.critic, error)
            metrics = {"critic_loss": loss, "value": value}
        learner = learner.replace(critic=critic, updates=learner.updates + 1)
        learner = jax.lax.cond(
            learner.updates % self.policy_delay == 0,
            lambda: self._improve_actor(learner, windows, features),
            lambda: learner,
        )
        return learner, metrics | {"actor_loss": learner.actor_loss}

    def _targets(self, learner: Learner, windows: Windows, key: Array) -> Array:
        """Eq. 15 and 16: the smaller of two target critics, at a smoothed target action."""
        actor, critic, steps = learner.actor.target, learner.critic.target, windows.steps
        actor_features = self._unroll(actor, windows.extras.actor, windows, 1)
        critic_features = self._unroll(critic, windows.extras.critic, windows, 1)
        action = jnp.tanh(self._drive(actor, actor_features, steps.action))
        noise = self.target_noise * jax.random.normal(key, action.shape, action.dtype)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        action = jnp.clip(action + noise, -1, 1)
        first, second = (self._value(head, critic_features, action) for head in critic["head"])
        steps = steps._replace(reward=self.reward_scale * steps.reward)
        return lambda_returns(steps, jnp.minimum(first, second), self.discount, self.trace_decay)

    def _critic_loss(self, windows: Windows, targets: Array, critic: Weights) -> tuple:
        """Eq. 17 and 18. The scored action enters only the heads, so one unroll serves all."""
        features = self._unroll(critic, windows.extras.critic, windows, 0)
        values = [self._value(head, features, windows.steps.action) for head in critic["head"]]
        loss = jnp.mean(sum((value - targets) ** 2 for value in values), where=windows.valid)
        return loss, (features, jnp.mean(values[0], where=windows.valid))

    def _correct(self, critic: Network, windows: Windows, targets: Array) -> tuple:
        """A step of the filter for both heads, and one of the optimiser for their LSTM.

        A row of the LSTM's Jacobian would take a pass back through its whole window.
        """
        heads, (lstm_state, filter_state) = critic.online["head"], critic.optimizer_state

        def error(lstm: Params) -> tuple[Array, tuple]:
            return self._critic_loss(windows, targets, {"lstm": lstm, "head": heads})

        def predict(twins: Head, sample: tuple[Array, Array]) -> Array:
            return jnp.stack([self._value(head, *sample) for head in twins])

        lstm, lstm_state, (loss, seen) = descend(
            self._optimizer, error, critic.online["lstm"], lstm_state
        )
        features, value = seen
        steps = (features, windows.steps.action), jnp.stack([targets] * 2, -1), windows.valid
        samples, both, valid = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), steps)
        moved, filter_state, info = self._filter.update(
            heads, filter_state, predict, samples, both, mask=valid
        )
        critic = Network({"lstm": lstm, "head": moved}, critic.target, (lstm_state, filter_state))
        return critic, features, filter_metrics(info, critic_loss=loss, value=value)

    def _improve_actor(self, learner: Learner, windows: Windows, critic_features: Array) -> Learner:
        """Eq. 19 to 21."""
        first_critic, _ = learner.critic.online["head"]

        def loss(actor: Weights) -> tuple:
            features = self._unroll(actor, windows.extras.actor, windows, 0)
            drive = self._drive(actor, features, windows.steps.action)
            value = self._value(first_critic, critic_features, jnp.tanh(drive))
            penalty = self.saturation_penalty * jnp.mean(drive**2, axis=-1)
            return jnp.mean(penalty - value, where=windows.valid), ()

        actor, (value, _) = self._descend(learner.actor, loss)
        actor, critic = map(self._follow, (actor, learner.critic))
        return learner.replace(actor=actor, critic=critic, actor_loss=value.astype(jnp.float32))

    def _unroll(self, weights: Weights, state: Recurrent, windows: Windows, ahead: int) -> Array:
        """Features at each step of the windows, or at the step after (`ahead=1`)."""
        steps, end = windows.steps, self.window + ahead
        obs = jnp.concatenate([steps.obs[:1], steps.next_obs])[:end]
        last_action = jnp.concatenate([windows.extras.last_action[None], steps.action])[:end]
        return remember(self._lstm, weights, state, obs, last_action)[1][ahead:]

    def _drive(self, actor: Weights, features: Array, like: Array) -> Array:
        """The action before tanh."""
        return apply_head(self._actor(like.shape[-1]), actor["head"], features)

    def _value(self, head: object, features: Array, action: Array) -> Array:
        return apply_head(self._critic, head, features, action)[..., 0]

    def _descend(self, network: Network, loss: Callable[..., tuple[Array, tuple]]) -> tuple:
        weights, state = network.online, network.optimizer_state
        weights, state, result = descend(self._optimizer, loss, weights, state)
        return Network(weights, network.target, state), result

    def _follow(self, network: Network) -> Network:
        target = optax.incremental_update(network.online, network.target, self.target_rate)
        return network.replace(target=optax.tree.cast_like(target, network.target))

    @property
    def _lstm(self) -> LSTM:
        return LSTM(self.memory_size)

    def _actor(self, action_size: int) -> nn.Module:
        return self.actor or MLP(action_size, self.hidden_sizes)

    @property
    def _critic(self) -> nn.Module:
        return self.critic or Critic(self.hidden_sizes)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return as_optimizer(self.optimizer, self.learning_rate)
