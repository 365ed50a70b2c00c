"""A policy that JAX cannot trace, such as a PyTorch network, as a pilot."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import struct
from jax import Array
from jaxlib.xla_client import make_cpu_client  # outside JAX's public API, and seldom needed

from jaxcombat.adapters.spaces import as_env, checked_actions
from jaxcombat.env.env import Env
from jaxcombat.game.flight import Controls
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.pilots import Policy

# Blocks of fights run on threads, and a user's function need not be safe on several at once.
_ONE_AT_A_TIME = threading.RLock()


class HostController(struct.PyTreeNode):
    """Calls back into Python at each step, once for a whole batch of fights."""

    function: Callable = struct.field(pytree_node=False)
    keywords: tuple[tuple[str, object], ...] = struct.field(pytree_node=False)
    actions: str = struct.field(pytree_node=False)
    anchor: Array | None = None  # see `_anchor`

    def __setstate__(self, state: dict) -> None:  # a pickled array forgets its device
        vars(self).update(state, anchor=None if state["anchor"] is None else _anchor())

    def __call__(self, obs: Array) -> Array:
        space = ACTION_SPACES[self.actions]
        action = jax.ShapeDtypeStruct(space.shape, np.int32 if space.discrete else obs.dtype)
        # The anchor is passed only because JAX ignores the device of an unused array.
        decide = self.replace(anchor=None).decide
        return jax.pure_callback(
            lambda obs, _: decide(obs), action, obs, self.anchor, vmap_method="expand_dims"
        )

    def decide(self, obs: Array | np.ndarray) -> np.ndarray:
        """Actions for observations [..., features], in NumPy."""
        space, batch = ACTION_SPACES[self.actions], np.array(obs).reshape(-1, obs.shape[-1])
        with _ONE_AT_A_TIME:
            answer = self.function(batch, **dict(self.keywords))
            if isinstance(answer, tuple) and not isinstance(answer, Controls):
                answer, memory, *_ = *answer, None
                if memory is not None and "state" in inspect.signature(self.function).parameters:
                    raise ValueError(
                        "This model has a memory, which host_pilot would lose at every step. "
                        "Fly it in GymnasiumVectorEnv or StableBaselinesVecEnv instead."
                    )
            actions = checked_actions(space, answer, (len(batch),), obs.dtype)
        return actions.reshape(obs.shape[:-1] + space.shape)


def host_pilot(function: Callable, env: Env | str, **keywords: object) -> Policy:
    """A pilot that flies `function(observations, **keywords)`, from [n, features] to n actions.

    `env` is the one it was trained in, and gives the features and the action space. Of a tuple,
    as Stable-Baselines3's `predict` returns, the first entry is taken.
    """
    if not callable(function):
        raise TypeError(f"Expected a function, such as model.predict, not {function!r}.")
    env = as_env(env, {})
    controller = HostController(function, tuple(sorted(keywords.items())), env.actions)
    blank = np.zeros((2, len(env.observation_names)), env.dtype)
    # A trial, since a mistake that shows inside a compiled program comes out as XLA's error.
    controller.decide(blank)
    if jax.default_backend() == "cpu" and _uses_jax(controller.decide, blank):
        controller = controller.replace(anchor=_anchor())
    return Policy(controller, env.observation, env.actions)


def _uses_jax(function: Callable, argument: np.ndarray) -> bool:
    """Whether a function that is known to work hands an array to JAX."""
    try:
        with jax.transfer_guard_host_to_device("disallow_explicit"):
            function(argument)
    except jax.errors.JaxRuntimeError:
        return True
    return False


@functools.cache
def _anchor() -> Array:
    """An array on a second CPU runtime, where every program that takes it will therefore run.

    A callback occupies a thread of its runtime's pool. A function with JAX inside, as SBX's
    `predict` is, would wait for ever for that same pool. This way it has the first to itself.
    """
    client: Any = make_cpu_client(num_devices=1)
    return jax.device_put(np.int32(0), client.local_devices()[0])
