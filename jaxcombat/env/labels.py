"""Words for what tells environments apart, for titles and for the members of a sweep."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxcombat._xla.snapshot import Snapshot
from jaxcombat.checks import name_of
from jaxcombat.env.env import Env, make
from jaxcombat.game.flight import Physics
from jaxcombat.game.rules import Rule
from jaxcombat.parts.observations import Observation
from jaxcombat.parts.tracing import Traced

_MOST_WORDS = 4  # in a title, or for one part


def title(env: Env, *others: Env) -> str:
    """The scenario's name, and the changes to it that all of these share."""
    with jax.enable_x64(env.dtype == np.float64):
        scenario = make(env.name)
    first, *rest = (differences([scenario, each])[1] for each in dict.fromkeys((env, *others)))
    words = [word for word in first if all(word in own for own in rest)]
    words = words if len(words) <= _MOST_WORDS else [*words[: _MOST_WORDS - 1], "and more"]
    return f"{env.name} ({', '.join(words)})" if words else env.name


def differences(envs: Sequence[Env]) -> list[list[str]]:
    """For each environment, its value of every setting in which they are not all alike."""
    words: list[list[str]] = [[] for _ in envs]
    for field in dataclasses.fields(Env):
        parts = [getattr(env, field.name) for env in envs]
        for name, values in _differing(field.name, parts):
            for own, value in zip(words, values, strict=True):
                own.append(f"{name}={value}")
    return words


def _differing(name: str, parts: list) -> Iterator[tuple[str, list[str]]]:
    if all(isinstance(part, Rule | Physics) for part in parts):  # whose fields are settings
        for field in vars(parts[0]):
            own = [getattr(part, field) for part in parts]
            yield from _differing("rule" if field == "referee" else field, own)
    elif len(set(map(jax.tree.structure, parts))) > 1:
        yield name, list(map(_brief, parts))
    else:
        columns = {}
        for index, leaves in enumerate(zip(*map(_named_leaves, parts), strict=True)):
            if len(set(values := _as_words([leaf for _, leaf in leaves]))) > 1:
                columns[f"{name}.{leaves[0][0]}".rstrip("."), index] = values
        if len(columns) > _MOST_WORDS:  # as with the weights of a network
            columns = {(name, 0): _numbered(list(zip(*columns.values(), strict=True)))}
        yield from ((path, values) for (path, _), values in columns.items())


def _brief(part: object) -> str:
    if isinstance(part, Observation) and part.function is None:
        return f"{len(part.names)} features"
    return "None" if part is None else name_of(getattr(part, "function", part))


def _named_leaves(part: object) -> list[tuple[str, object]]:
    """A user's numbers go by the names that they had in the user's own pytree."""
    part = part.later if isinstance(part, Traced) else part
    tree = (part.original, part.constants) if isinstance(part, Snapshot) else part
    return [
        (".".join(filter(str.isidentifier, map(_name, path))), leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if isinstance(leaf, jax.Array | np.ndarray | str | int)
    ]


def _name(entry: object) -> str:
    return jax.tree_util.keystr((entry,), simple=True)


def _as_words(values: list) -> list[str]:
    arrays = [np.asarray(value) for value in values]
    if any(array.ndim for array in arrays):
        return _numbered([array.tobytes() for array in arrays])
    return [str(array).removesuffix(".0") for array in arrays]


def _numbered(values: list) -> list[str]:
    """For what is too long to show. Equal values get one number."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return [f"#{numbers[value]}" for value in values]
