"""Proximal policy optimisation (Schulman et al., 2017), with an LSTM if `memory_size` > 0."""

import functools
import math
from typing import NamedTuple, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxcombat._xla.streams import hashed_key
from jaxcombat.agents.actor import Actor, Memory, Value, Weights, init_weights, remember
from jaxcombat.agents.distributions import Categorical, SquashedNormal
from jaxcombat.agents.learning import lambda_returns, repeat, write_row
from jaxcombat.agents.networks import LSTM, MLP, Recurrent, apply_head, init_head
from jaxcombat.agents.optimizers import Optimizer, as_optimizer, descend, init_optimizer
from jaxcombat.agents.protocol import Experience, Metrics, Task
from jaxcombat.agents.settings import Learning, checked, pace, power_of_two, static


class Online(TypedDict):
    actor: Weights
    critic: Weights
    log_spread: Array  # [action_size], or empty if discrete


class Choice(NamedTuple):
    """What `act` leaves for `update`."""

    sample: Array  # [num_envs, action_size], before tanh; one-hot if discrete
    log_probability: Array  # [num_envs]
    actor: Recurrent  # after the step


class Step(NamedTuple):
    """[num_envs, ...] each. A segment is `horizon` of these, stacked."""

    obs: Array
    last_action: Array
    sample: Array
    log_probability: Array
    value: Array  # in scaled reward, as are the next two
    next_value: Array
    reward: Array
    terminated: Array
    done: Array


class Learner(struct.PyTreeNode):
    online: Online
    average: Weights  # the actor's running mean
    optimizer_state: object


class PPOState(struct.PyTreeNode):
    learner: Learner
    segment: Step  # [horizon, num_envs, ...]
    written: Array  # [] int32, steps ever stored
    first_memory: Memory  # before the segment's first step
    memory: Memory
    choice: Choice
    discrete: bool = struct.field(pytree_node=False)


class PPO(Learning):
    """The learner's settings. `docs/ppo.md` explains each.

    `actor` maps features to logits, or to the unbounded mean of a continuous action. `critic`
    maps features to one number. Both are Flax modules, written for one sample.
    """

    reward_scale: float = 0.03  # brings the default reward's values to about ±3
    trace_decay: float = 0.7  # λ of the advantages
    max_gradient_norm: float = 1.0  # before a built-in optimiser
    clip: float = 0.3  # ε
    value_weight: float = 0.5
    entropy_weight: float = 0.001
    initial_spread: float = 0.9  # the standard deviation of a continuous action before tanh
    average_rate: float = 0.1  # how far the policy follows the actor at each update
    horizon: int = static(None)  # steps of every environment between rounds of learning
    epochs: int = static(1)
    minibatches: int = static(None)  # per epoch; each is the segments of some environments
    memory_size: int = static(0)
    hidden_sizes: tuple[int, ...] = static((64, 64))  # of the default actor and critic
    actor: nn.Module | None = static(None)
    critic: nn.Module | None = static(None)
    optimizer: Optimizer = static("muon")

    def configure(self, task: Task) -> "PPO":
        if not task.discrete and task.actions != "continuous":
            raise ValueError(
                f"PPO needs actions='continuous' or 'manoeuvres', not {task.actions!r}."
            )
        speed = pace(task.num_envs)
        agent = checked(
            self,
            horizon=power_of_two(32 / speed, 32 if self.memory_size else 4, 128),
            minibatches=math.gcd(task.num_envs, 8),
            learning_rate=0.008 * speed**0.25 if self.may_slow else 0.003,
            slowing_steps=1.2e6 * speed**0.7 if self.may_slow else math.inf,
        )
        if task.num_envs % agent.minibatches:
            raise ValueError(f"minibatches must divide num_envs={task.num_envs}.")
        return agent

    def init(self, key: Array, task: Task) -> PPOState:
        keys, size = jax.random.split(hashed_key(key), 4), task.action_size
        features = jnp.zeros(task.observation_size + self.memory_size, jnp.float32)
        actor = init_head("actor", self._actor(size), size, keys[0], features)
        critic = init_head("critic", self._critic, 1, keys[1], features)
        spreads = 0 if task.discrete else size
        weights: Online = {
            "actor": init_weights(self._lstm, keys[2], task, actor),
            "critic": init_weights(self._lstm, keys[3], task, critic),
            "log_spread": jnp.full(spreads, jnp.log(self.initial_spread), jnp.float32),
        }
        learner = Learner(weights, weights["actor"], init_optimizer(self._optimizer, weights))
        blank, experience = self._lstm.blank(task.num_envs), task.blank()
        action = jnp.zeros((task.num_envs, size), jnp.float32)
        number, flag = action[:, 0], experience.done
        obs = experience.obs.astype(jnp.float32)
        step = Step(obs, action, action, number, number, number, number, flag, flag)
        segment = jax.tree.map(lambda row: jnp.zeros((self.horizon, *row.shape), row.dtype), step)
        memory, choice = Memory(blank, blank, action), Choice(action, number, blank)
        return PPOState(learner, segment, jnp.int32(0), memory, memory, choice, task.discrete)

    def act(self, state: PPOState, key: Array, obs: Array) -> tuple[PPOState, Array]:
        weights, memory = state.learner.online, state.memory
        inputs = obs[None], memory.last_action[None]
        recurrent, features = remember(self._lstm, weights["actor"], memory.actor, *inputs)
        distribution = self._distribution(state, weights, features[0])
        sample = distribution.sample(hashed_key(key))
        choice = Choice(sample, distribution.log_probability(sample), recurrent)
        return state.replace(choice=choice), distribution.action(sample)

    def update(
        self, state: PPOState, key: Array, experience: Experience
    ) -> tuple[PPOState, Metrics]:
        state = self.store(state, experience)
        return self.learn(state, key, state.written % self.horizon == 0)

    def learn(self, state: PPOState, key: Array, is_full: Array | bool) -> tuple[PPOState, Metrics]:
        # As a loop of no rounds or one: a `cond` would copy the segment at every step.
        learn = functools.partial(
            self.after(state.written, state.segment.done.shape[1])._learn, state
        )
        learner, metrics = repeat(learn, state.learner, key, 1, is_full)
        if_full = functools.partial(jnp.where, is_full)
        first_memory = jax.tree.map(if_full, state.memory, state.first_memory)
        updates = metrics["updates"] * self.epochs * self.minibatches
        state = state.replace(learner=learner, first_memory=first_memory)
        return state, metrics | {"updates": updates}

    def policy(self, state: PPOState) -> Actor:
        size = state.memory.last_action.shape[-1]
        return Actor(state.learner.average, self._lstm, self._actor(size), size, state.discrete)

    def value(self, state: PPOState) -> Value:
        critic, scale = state.learner.online["critic"], jnp.float32(self.reward_scale)
        return Value(self.policy(state), critic, scale, self._critic)

    def store(self, state: PPOState, experience: Experience) -> PPOState:
        critic, memory, choice = state.learner.online["critic"], state.memory, state.choice
        action = choice.sample if state.discrete else experience.action
        look = functools.partial(remember, self._lstm, critic)
        recurrent, now = look(memory.critic, experience.obs[None], memory.last_action[None])
        # The next step's value will not do after a timeout, when it is that of a new fight.
        _, then = look(recurrent, experience.next_obs[None], action[None])
        values = apply_head(self._critic, critic["head"], jnp.concatenate([now, then]))[..., 0]
        step = Step(
            experience.obs,
            memory.last_action,
            choice.sample,
            choice.log_probability,
            values[0],
            values[1],
            self.reward_scale * experience.reward,
            experience.terminated,
            experience.done,
        )
        segment = write_row(state.segment, step, state.written % self.horizon)
        memory = Memory(choice.actor, recurrent, action).cleared(experience.done)
        return state.replace(segment=segment, written=state.written + 1, memory=memory)

    def _learn(self, state: PPOState, learner: Learner, key: Array) -> tuple[Learner, Metrics]:
        """All the epochs on one segment."""
        segment = state.segment
        targets = lambda_returns(segment, segment.next_value, self.discount, self.trace_decay)

        def learn_from(learner: Learner, number: Array) -> tuple[Learner, Metrics]:
            # Environments are independent, so every nth is as good as a shuffle, and costs less.
            # It also leaves each device an equal share of the minibatch.
            def take(axis: int, array: Array) -> Array:
                shape = *array.shape[:axis], -1, self.minibatches, *array.shape[axis + 1 :]
                return jax.lax.dynamic_index_in_dim(array.reshape(shape), number, axis + 1, False)

            steps, goals = jax.tree.map(functools.partial(take, 1), (segment, targets))
            recurrent = state.first_memory[:2] if self.memory_size else ()
            memory = jax.tree.map(functools.partial(take, 0), recurrent)
            loss = functools.partial(self._loss, state, memory, steps, goals)
            online, moments, (_, metrics) = descend(
                self._optimizer, loss, learner.online, learner.optimizer_state
            )
            average = optax.incremental_update(online["actor"], learner.average, self.average_rate)
            return Learner(online, optax.tree.cast_like(average, learner.average), moments), metrics

        numbers = jnp.arange(self.epochs * self.minibatches) % self.minibatches
        learner, metrics = jax.lax.scan(learn_from, learner, numbers)
        return learner, jax.tree.map(jnp.mean, metrics)

    def _loss(
        self, state: PPOState, memory: tuple, steps: Step, targets: Array, weights: Online
    ) -> tuple[Array, Metrics]:
        actor_state, critic_state = memory or [self._lstm.blank(targets.shape[1])] * 2
        history = steps.obs, steps.last_action, steps.done
        _, features = remember(self._lstm, weights["actor"], actor_state, *history)
        distribution = self._distribution(state, weights, features)
        log_ratio = distribution.log_probability(steps.sample) - steps.log_probability
        advantages = targets - steps.value
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-6)
        actor_loss = -jnp.mean(clipped_objective(jnp.exp(log_ratio), advantages, self.clip))

        _, features = remember(self._lstm, weights["critic"], critic_state, *history)
        values = apply_head(self._critic, weights["critic"]["head"], features)[..., 0]
        critic_loss, entropy = jnp.mean((values - targets) ** 2), jnp.mean(distribution.entropy())
        loss = actor_loss + self.value_weight * critic_loss - self.entropy_weight * entropy
        return loss, {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "divergence": jnp.mean(jnp.expm1(log_ratio) - log_ratio),  # from the acting policy
        }

    def _distribution(
        self, state: PPOState, weights: Online, features: Array
    ) -> Categorical | SquashedNormal:
        actor = self.policy(state).head
        outputs = apply_head(actor, weights["actor"]["head"], features).astype(jnp.float32)
        if state.discrete:
            return Categorical(outputs)
        return SquashedNormal(outputs, weights["log_spread"])

    @property
    def _lstm(self) -> LSTM:
        return LSTM(self.memory_size)

    def _actor(self, action_size: int) -> nn.Module:
        return self.actor or MLP(action_size, self.hidden_sizes)

    @property
    def _critic(self) -> nn.Module:
        return self.critic or MLP(1, self.hidden_sizes)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        optimizer = as_optimizer(self.optimizer, self.learning_rate)
        if not isinstance(self.optimizer, str):
            return optimizer
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm), optimizer)


def clipped_objective(ratio: Array, advantage: Array, clip: float) -> Array:
    """Eq. 7. Nothing is gained by moving an action's probability by more than `clip`."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
