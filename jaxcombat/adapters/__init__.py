"""Other libraries' interfaces. Each name imports its own library, on first use."""

import importlib
from typing import Any

from jaxcombat.checks import import_extra

# Each name's module here, and the library that it needs.
_HOMES = {
    "GymnasiumEnv": ("gymnasium", "gymnasium"),
    "GymnasiumVectorEnv": ("gymnasium", "gymnasium"),
    "GymnaxEnv": ("gymnax", "gymnax"),
    "PettingZooEnv": ("pettingzoo", "pettingzoo"),
    "StableBaselinesVecEnv": ("stable_baselines", "stable_baselines3"),
    "TensorBoard": ("tensorboard", "tensorboard"),
    "host_pilot": ("host", "numpy"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"jaxcombat.adapters has no {name!r}. It has {', '.join(_HOMES)}.")
    module, library = _HOMES[name]
    import_extra(library)
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
