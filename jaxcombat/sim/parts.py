"""From what users hand in (a name, a function or an object) to a checked part of an `Env`."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxcombat.checks import look_up, require_count, require_known, require_range
from jaxcombat.sim.env import Env, example_transition
from jaxcombat.sim.fight import Fight
from jaxcombat.sim.flight import Command, Controls, Loads
from jaxcombat.sim.observations import ARENA, RELATIVE, Observation
from jaxcombat.sim.pilots import PILOTS, Circle, Genetic, Pilot, Policy, Switch, UserPilot
from jaxcombat.sim.pilots.protocol import Memory
from jaxcombat.sim.rewards import REWARDS
from jaxcombat.sim.snapshot import Snapshot, snapshot
from jaxcombat.sim.starts import STARTS, FixedStart, RandomStart, as_pair
from jaxcombat.sim.streams import Stream

_EXAMPLE_STREAM = Stream(*[jax.ShapeDtypeStruct((), jnp.uint32)] * 2)


class Absent(Pilot):
    """Stands in for a user's opponent or start that a loaded run lacks, and says so if used."""

    message: str = struct.field(pytree_node=False)

    def init(self, key: Any) -> NoReturn:
        raise ValueError(self.message)

    __call__ = init


def as_arrays(tree: Any, dtype: jnp.dtype, counts: tuple[str, ...] = ()) -> Any:
    """Settings as strongly typed arrays, so that 1000, 1000.0 and an array all compile alike."""

    def convert(path: tuple, leaf: Any) -> Array:
        is_count = getattr(path[-1], "name", None) in counts
        return jnp.asarray(leaf, jnp.int32 if is_count else dtype)

    return jax.tree.map_with_path(convert, tree)


def _require_callable(role: str, part: Any) -> None:
    if not callable(part):
        raise TypeError(f"The {role} must be a built-in's name or a function, not {part!r}.")


def _named_scalars(values: Any, lone_name: str) -> dict[str, Array]:
    if values is None:
        raise ValueError("it returned None.")
    values = values if isinstance(values, Mapping) else {lone_name: values}
    if not values:
        raise ValueError("it returned an empty dict.")
    for name, value in values.items():
        if not isinstance(name, str) or isinstance(value, Mapping):
            raise ValueError(f"expected a flat dict with strings as names, but got {name!r}.")
        if shape := jnp.shape(jnp.asarray(value)):
            raise ValueError(f"{name!r} has shape {shape}, but must be a scalar for one fight.")
    return {name: jnp.asarray(value) for name, value in values.items()}


def as_reward(reward: Any, env: Env) -> Callable:
    reward = look_up("reward", reward, REWARDS) if isinstance(reward, str) else reward
    if isinstance(reward, Snapshot):
        return reward
    _require_callable("reward", reward)
    if getattr(reward, "func", reward) in REWARDS.values():
        built_in = Partial(getattr(reward, "func", reward), **getattr(reward, "keywords", {}))
        return as_arrays(built_in, env.dtype)
    example = example_transition(env)
    return snapshot("reward", reward, lambda f, t: _named_scalars(f(t), "reward"), example)[0]


def as_observation(observation: Any, env: Env) -> Observation:
    """From an `Observation`, a list of built-in features' names, or a function of a fight."""
    if isinstance(observation, Observation):
        return observation
    if callable(observation):
        order: list[str] = []  # a traced dict comes back sorted

        def call(function: Callable, fight: Fight) -> dict[str, Array]:
            values = function(fight)
            if getattr(values, "ndim", None) == 1:
                values = {f"feature_{index}": value for index, value in enumerate(values)}
            values = _named_scalars(values, "feature_0")
            order.extend(values)
            return values

        traced, _ = snapshot("observation", observation, call, example_transition(env).before)
        return Observation(tuple(order), traced)
    names = (observation,) if isinstance(observation, str) else tuple(observation)
    require_count("The number of observed features", len(names))
    for name in names:
        require_known("feature", name, RELATIVE + ARENA)
    return Observation(names)


def as_start(start: Any, env: Env) -> Callable:
    start = look_up("start", start, STARTS) if isinstance(start, str) else start
    if not callable(start):
        start = FixedStart(*as_pair(start, env.dtype))
    if isinstance(start, RandomStart | FixedStart):
        for path, number in jax.tree.leaves_with_path(start):
            require_range(f"start{jax.tree_util.keystr(path)}", number, ends="()")
        return as_arrays(start, env.dtype)
    if isinstance(start, Snapshot | Absent):
        return start
    return snapshot(
        "start", start, lambda f, stream: as_pair(f(stream.key), env.dtype), _EXAMPLE_STREAM
    )[0]


def as_deviations(deviations: Any, env: Env) -> Any:
    if deviations is None:
        return None
    if not hasattr(deviations, "draw"):
        raise TypeError("deviations must be None or made by jaxcombat.Deviations.from_samples.")
    return as_arrays(deviations, env.dtype, counts=("historical_count", "current_count"))


def as_pilot(pilot: Any, env: Env) -> Pilot:
    """From a built-in's name, a `(key, fight)` function, an object or a trained policy."""
    pilot = look_up("pilot", pilot, PILOTS) if isinstance(pilot, str) else pilot
    if isinstance(pilot, Circle):
        require_range("The circle's load", pilot.load, 1)
    if isinstance(pilot, Genetic):
        require_count("population", pilot.population)
        require_count("generations", pilot.generations)
    if type(pilot) in map(type, PILOTS.values()):
        return as_arrays(pilot, env.dtype)
    if isinstance(pilot, Absent | Policy | Switch | UserPilot):
        return pilot
    return _user_pilot(pilot, env)


def as_own_pilot(pilot: Any, env: Env) -> Pilot:
    """`as_pilot` for the seat that the scenario's observation applies to."""
    pilot = as_pilot(pilot, env)
    if isinstance(pilot, Policy) and (
        missing := [name for name in pilot.observation.names if name in env.observation.hidden]
    ):
        raise ValueError(
            f"The policy needs the inputs {missing}, which {env.name!r} does not supply. "
            f"It supplies {list(env.observation_names)}."
        )
    return pilot


def _user_pilot(pilot: Any, env: Env) -> UserPilot:
    has_memory = hasattr(pilot, "init") and hasattr(pilot, "act")
    if not has_memory and not callable(pilot):
        raise TypeError(
            "A pilot is a built-in's name, a function of (key, fight), an object with init and "
            f"act, or a policy such as run.policy, not {type(pilot).__name__}."
        )

    def init(part: Any, stream: Stream) -> Memory:
        memory = jax.tree.map(jnp.asarray, part.init(stream.key)) if has_memory else ()
        return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), memory)  # drops weak types

    def act(part: Any, old: Memory, stream: Stream, fight: Fight) -> tuple[Memory, Command]:
        new, command = (
            part.act(old, stream.key, fight) if has_memory else ((), part(stream.key, fight))
        )
        if not isinstance(command, Controls | Loads):
            raise TypeError(f"it must return jaxcombat.Controls, not {type(command).__name__}.")
        numbers = _named_scalars(command._asdict(), "").values()
        command = type(command)(*(number.astype(env.dtype) for number in numbers))
        return jax.tree.map(lambda a, b: jnp.asarray(a).astype(b.dtype), new, old), command

    traced_init, memory = snapshot("pilot", pilot, init, _EXAMPLE_STREAM)
    traced_act, _ = snapshot(
        "pilot", pilot, act, memory, _EXAMPLE_STREAM, example_transition(env).before
    )
    return UserPilot(traced_init, traced_act)
