"""From what users hand in (a name, a function or an object) to a checked part of an `Env`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.tree_util import Partial

from jaxcombat._xla.snapshot import Snapshot, snapshot, strongly_typed
from jaxcombat._xla.streams import Key, Stream
from jaxcombat.checks import look_up, require_count, require_known, require_range, require_scalar
from jaxcombat.env.env import Env, example_transition
from jaxcombat.game.fight import Fight
from jaxcombat.game.flight import Aircraft, Command, Controls, Loads
from jaxcombat.parts.actions import ACTION_SPACES
from jaxcombat.parts.observations import NAMES, Observation
from jaxcombat.parts.rewards import REWARDS
from jaxcombat.parts.starts import STARTS, FixedStart, Pair, RandomStart, as_pair
from jaxcombat.pilots import PILOTS, Genetic, Mix, Pilot, Policy, Switch, UserPilot
from jaxcombat.pilots.protocol import Memory
from jaxcombat.uncertainty.adversary import WorstCase
from jaxcombat.uncertainty.deviations import Deviations
from jaxcombat.uncertainty.sensor import Sensor

_WORD: Any = jax.ShapeDtypeStruct((), jnp.uint32)
_EXAMPLE_STREAM = Stream(_WORD, _WORD)


class Absent(Pilot):
    """Stands in for a user's part that a loaded run lacks, and says so if used."""

    message: str = struct.field(pytree_node=False)

    def init(self, *arguments: Any) -> NoReturn:
        raise ValueError(self.message)

    __call__ = draw = init


class UserDeviations(struct.PyTreeNode):
    """A user's object with a `draw` as `Deviations` has, traced."""

    traced: Snapshot

    def draw(self, episode_key: Key, step_key: Key, fight: Fight) -> Pair:
        return self.traced(Stream.of(episode_key), Stream.of(step_key), fight)

    @property
    def name(self) -> str:
        return self.traced.name


def as_arrays(tree: Any, dtype: jnp.dtype, counts: tuple[str, ...] = ()) -> Any:
    """Settings as strongly typed arrays, so that 1000, 1000.0 and an array all compile alike."""

    def convert(path: tuple, leaf: Any) -> Array:
        is_count = getattr(path[-1], "name", None) in counts
        return jnp.asarray(leaf, jnp.int32 if is_count else dtype)

    return jax.tree.map_with_path(convert, tree)


# The lower limits of built-in parts' numbers. Any other need only be finite.
_POSITIVE = ("turn_time", "turn_speed", "seconds", "min_speed")
_AT_LEAST = {"load": 1} | dict.fromkeys(
    ("trail_distance", "look_ahead", "mutation", "min_distance", "height_difference", "jitter"), 0
)


def _checked_numbers(role: str, part: Any, env: Env) -> Any:
    """A built-in start or pilot, with its numbers checked and made arrays."""
    for name, number in vars(part).items():
        if not isinstance(number, Aircraft):  # which `as_pair` checks
            require_scalar(f"The {role}'s {name}", number)
            low = 0 if name in _POSITIVE else _AT_LEAST.get(name, -np.inf)
            ends = "[)" if name in _AT_LEAST else "()"
            require_range(f"The {role}'s {name}", number, low, ends=ends)
    return as_arrays(part, env.dtype)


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
    function, numbers = getattr(reward, "func", reward), getattr(reward, "keywords", {})
    if function in REWARDS.values() and not getattr(reward, "args", ()):
        for name, number in numbers.items():
            valid = list(inspect.signature(function).parameters)[1:]
            require_known(f"setting of {function.__name__}", name, valid)
            require_scalar(name, number)
            require_range(name, number, ends="()")
        return as_arrays(Partial(function, **numbers), env.dtype)
    example = example_transition(env)
    return snapshot("reward", reward, lambda f, t: _named_scalars(f(t), "reward"), example)[0]


def as_observation(observation: Any, env: Env) -> Observation:
    """From an `Observation`, a list of built-in features' names, or a function of a fight."""
    if isinstance(observation, Observation):
        if isinstance(observation.function, Snapshot):
            return observation
        if observation.function is not None:
            traced = as_observation(observation.function, env)
            for name in observation.names:
                require_known("feature", name, traced.names)
            return traced.replace(names=tuple(observation.names))
        observation = observation.names
    if callable(observation):
        order: list[str] = []  # a traced dict comes back sorted

        def call(function: Callable, fight: Fight) -> dict[str, Array]:
            values = function(fight)
            if isinstance(values, list | tuple) or getattr(values, "ndim", None) == 1:
                values = {f"feature_{index}": value for index, value in enumerate(values)}
            values = _named_scalars(values, "feature_0")
            order.extend(values)
            return values

        function, _ = snapshot("observation", observation, call, example_transition(env).before)
        return Observation(tuple(order), function)
    if not isinstance(observation, Iterable):
        raise TypeError(
            f"The observation must be a list of features' names or a function, not {observation!r}."
        )
    names = (observation,) if isinstance(observation, str) else tuple(observation)
    require_count("The number of observed features", len(names))
    for name in names:
        require_known("feature", name, NAMES)
    return Observation(names)


def as_start(start: Any, env: Env) -> Callable:
    start = look_up("start", start, STARTS) if isinstance(start, str) else start
    if not callable(start):
        start = FixedStart(*as_pair(start, env.dtype))
    if type(start) is FixedStart:
        pair = as_pair((start.own, start.opponent), env.dtype)
        return _checked_numbers("start", FixedStart(*pair, start.jitter), env)
    if type(start) is RandomStart:
        start = _checked_numbers("start", start, env)
        for name in ("height", "distance", "speed"):
            span = getattr(start, f"max_{name}") - getattr(start, f"min_{name}")
            require_range(f"The start's max_{name} - min_{name}", span, 0)
        return start
    if isinstance(start, Snapshot | Absent):
        return start
    return snapshot(
        "start", start, lambda f, stream: as_pair(f(stream.key), env.dtype), _EXAMPLE_STREAM
    )[0]


def as_deviations(deviations: Any, env: Env) -> Any:
    if deviations is None or isinstance(deviations, Absent | UserDeviations):
        return deviations
    if type(deviations) is Deviations:  # checked again, since its `replace` checks nothing
        require_range("radius", deviations.radius, 0)
        require_range("current_weight", deviations.current_weight, 0, ends="()")
        return as_arrays(deviations, env.dtype, counts=("historical_count", "current_count"))
    if isinstance(deviations, WorstCase):
        law, value = as_deviations(deviations.law, env), _as_value(deviations.value, env)
        return WorstCase(law, value, jnp.asarray(deviations.discount, env.dtype), deviations.exact)
    if not hasattr(deviations, "draw"):
        raise TypeError("deviations must be None or made by jaxcombat.Deviations.from_samples.")

    def draw(law: Any, episode: Stream, step: Stream, fight: Fight) -> Pair:
        own, opponent = law.draw(episode.key, step.key, fight)
        return _of_scalars(Aircraft(*own), env), _of_scalars(Aircraft(*opponent), env)

    examples = _EXAMPLE_STREAM, _EXAMPLE_STREAM, example_transition(env).before
    return UserDeviations(snapshot("deviations", deviations, draw, *examples)[0])


def _as_value(value: Any, env: Env) -> Any:
    def call(function: Callable, obs: Array) -> Array:
        return _named_scalars(function(obs), "value")["value"]

    if value is None or isinstance(value, Snapshot):
        return value
    obs = jax.ShapeDtypeStruct((len(env.observation_names),), env.dtype)
    return snapshot("adversary's value", value, call, obs)[0]


def as_sensor(sensor: Any, env: Env) -> Sensor | None:
    if sensor is None:
        return None
    if not isinstance(sensor, Sensor):
        raise TypeError(f"sensor must be None or a jaxcombat.Sensor, not {sensor!r}.")
    for name, number in vars(sensor).items():
        require_scalar(name, number)
        require_range(name, number, 0)
    require_range("drop_rate", sensor.drop_rate, 0, 1, "[]")
    require_range("angle_noise", sensor.angle_noise, 0, np.pi, hint="Angles are in radians.")
    return as_arrays(sensor, env.dtype)


def _of_scalars(numbers: Any, env: Env) -> Any:
    """The same named tuple, as scalars of the environment's type."""
    scalars = _named_scalars(numbers._asdict(), "").values()
    return type(numbers)(*(scalar.astype(env.dtype) for scalar in scalars))


def as_pilot(pilot: Any, env: Env) -> Pilot:
    """From a built-in's name, a `(key, fight)` function, an object, a policy or a list of them."""
    if type(pilot) in (list, tuple):
        pilot = Mix(tuple(pilot))
    if isinstance(pilot, Mix):
        return _checked_mix(pilot, env)
    pilot = look_up("pilot", pilot, PILOTS) if isinstance(pilot, str) else pilot
    if isinstance(pilot, Genetic):
        require_count("population", pilot.population)
        require_count("generations", pilot.generations)
    if type(pilot) in map(type, PILOTS.values()):
        return _checked_numbers("pilot", pilot, env)
    if isinstance(pilot, Policy):
        require_known("action space", pilot.actions, ACTION_SPACES)
        pilot = pilot.replace(observation=as_observation(pilot.observation, env))
        # A controller that is no pytree of arrays is a user's function, and is traced as one.
        if not any(map(callable, jax.tree.leaves(pilot.controller))):
            return pilot
    if isinstance(pilot, Absent | Switch | UserPilot):
        return pilot
    return _user_pilot(pilot, env)


def _checked_mix(mix: Mix, env: Env) -> Mix:
    require_count("The number of pilots in a mix", len(mix.pilots))
    weights = np.ones(len(mix.pilots)) if mix.weights is None else mix.weights
    if np.shape(weights) != (len(mix.pilots),):
        raise ValueError(f"A mix of {len(mix.pilots)} pilots needs as many weights, not {weights}.")
    require_range("A mix's weights", weights, 0, ends="()")
    pilots = tuple(as_pilot(pilot, env) for pilot in mix.pilots)
    return Mix(pilots, jnp.asarray(weights, jnp.float32))


def as_own_pilot(pilot: Any, env: Env) -> Pilot:
    """`as_pilot` for the seat that the scenario's observation applies to."""
    if not isinstance(env, Env):
        raise TypeError(f"env must come from jaxcombat.make, but is {env!r}.")
    parts = jax.tree.leaves(pilot, lambda part: isinstance(part, Policy))  # several in a mix
    policies = [part for part in parts if isinstance(part, Policy)]
    needed = [name for part in policies for name in as_observation(part.observation, env).names]
    if missing := [name for name in needed if name in env.observation.hidden]:
        raise ValueError(
            f"The policy needs the inputs {missing}, which {env.name!r} does not supply. "
            f"It supplies {list(env.observation_names)}."
        )
    return as_pilot(pilot, env)


def _like(new: Memory, old: Memory) -> Memory:
    """The new memory in the types of the old, which a loop must keep."""

    def cast(after: Any, before: Array) -> Array:
        after = jnp.asarray(after)
        loses_fractions = after.dtype != before.dtype and jnp.issubdtype(after.dtype, jnp.floating)
        loses_fractions &= not jnp.issubdtype(before.dtype, jnp.floating)
        if after.shape != before.shape or loses_fractions:
            raise ValueError(
                f"init gave a memory of {before.dtype}{list(before.shape)}, "
                f"but act gave {after.dtype}{list(after.shape)}."
            )
        return strongly_typed(after, before.dtype)

    if len({jax.tree.structure(new), jax.tree.structure(old)}) > 1:
        raise ValueError("act must return a memory of the same structure as init does.")
    return jax.tree.map(cast, new, old)


def _user_pilot(pilot: Any, env: Env) -> UserPilot:
    has_memory = hasattr(pilot, "init") and hasattr(pilot, "act")
    if not has_memory and not callable(pilot):
        raise TypeError(
            "A pilot is a built-in's name, a function of (key, fight), an object with init and "
            f"act, or a policy such as run.policy, not {type(pilot).__name__}."
        )

    def init(part: Any, stream: Stream) -> Memory:
        return jax.tree.map(strongly_typed, part.init(stream.key)) if has_memory else ()

    def act(part: Any, old: Memory, stream: Stream, fight: Fight) -> tuple[Memory, Command]:
        answer = part.act(old, stream.key, fight) if has_memory else ((), part(stream.key, fight))
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise TypeError("act must return (memory, jaxcombat.Controls).")
        new, command = answer
        if not isinstance(command, Controls | Loads):
            raise TypeError(f"it must return jaxcombat.Controls, not {type(command).__name__}.")
        return _like(new, old), _of_scalars(command, env)

    traced_init, memory = snapshot("pilot", pilot, init, _EXAMPLE_STREAM)
    traced_act, _ = snapshot(
        "pilot", pilot, act, memory, _EXAMPLE_STREAM, example_transition(env).before
    )
    return UserPilot(traced_init, traced_act)
