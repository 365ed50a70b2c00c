"""From the files of earlier formats to those of the present one."""

import math

import numpy as np

from jaxcombat.store.describe import Arrays

_FIGHTS = "state/fights/"


def of_settings(settings: dict) -> dict:
    """The entries of run.json, without the number of its format."""
    version = settings.pop("jaxcombat_format")
    agent, schedule, env = settings["agent"], settings["schedule"], settings["env"]
    if version < 2:  # which added self-play
        schedule |= {"self_play": False, "pool_size": 8, "pool_share": 0.3}
        schedule["snapshot_every"] = 2000 * schedule["num_envs"]
    if version < 3:  # which let users change the game
        env |= dict.fromkeys(("own_flight", "opponent_flight", "bounds"))
        env["rule"]["referee"] = None
        schedule |= {"stop_early": False, "thin_evaluations": False}
        if agent.get("type") in ("DQN", "PPO", "TD3"):
            agent["optimizer"] = agent["optimizer"] or "adam"
            agent |= {"foresight_steps": 0.0, "slowing_steps": {"float": "inf"}}
        if agent.get("type") == "TD3":  # whose critics could not yet learn by the filter
            agent |= {"update_rule": "gradient", "covariance": "neuron", "prior_variance": 0.1}
            agent |= {"observation_noise": 0.3, "process_noise": 0.0, "forgetting": 1e-4}
    return settings


def defaults_before_format_3(settings: dict) -> dict[str, dict]:
    """Those that have changed since, by class. With them, the call that began a run resumes it."""
    count, schedule = settings["schedule"]["num_envs"], settings["schedule"]
    steady = {"optimizer": "adam", "discount": 0.98, "slowing_steps": math.inf}
    replay = steady | {"buffer_size": max(2**18, 512 * count), "updates_per_step": 1}
    replay |= {"covariance": "neuron"}
    return {
        "Schedule": {"steps": schedule["steps"], "stop_early": False, "thin_evaluations": False}
        | {
            "log_every": 500 * count,
            "evaluate_every": 1000 * count,
            "snapshot_every": 2000 * count,
        },
        "PPO": steady
        | {"learning_rate": 2e-3, "trace_decay": 0.9, "clip": 0.2, "entropy_weight": 0.003}
        | {"initial_spread": 0.6, "average_rate": 0.03, "horizon": 32, "epochs": 2}
        | {"minibatches": math.gcd(count, 16)},
        "TD3": replay
        | {"learning_rate": 1.5e-3, "target_rate": 0.01, "trace_decay": 0.6}
        | {"exploration_noise": 0.3, "saturation_penalty": 3e-4, "hidden_sizes": (128, 128)},
        "DQN": replay | {"epsilon_steps": 300 * count},
    }


def of_checkpoint(arrays: Arrays, names: list[str]) -> Arrays:
    """A checkpoint's arrays by the `names` that they have now. Format 3 gave fights seats.

    The arrays themselves show their format, since a kill can leave them older than run.json.
    """
    if f"{_FIGHTS}own/x" not in arrays:
        return arrays
    # Within these branches the leaves kept their order, though not all kept their names.
    moved = {
        f"{_FIGHTS}own/": f"{_FIGHTS}seats/0/aircraft/",
        f"{_FIGHTS}opponent/": f"{_FIGHTS}seats/1/aircraft/",
        f"{_FIGHTS}opponent_lock": f"{_FIGHTS}seats/0/locked",
        f"{_FIGHTS}own_lock": f"{_FIGHTS}seats/1/locked",
        f"{_FIGHTS}opponent_memory": f"{_FIGHTS}memories/1/pilot",
        "state/returns": "state/returns/total",
        "state/env/": "state/env/",
    }
    present = {name: a for name, a in arrays.items() if not name.startswith(tuple(moved))}
    for old, new in moved.items():
        values = (array for name, array in arrays.items() if name.startswith(old))
        present |= zip((name for name in names if name.startswith(new)), values, strict=False)
    # No part could read the last loads then, so any will do.
    loads = [name for name in names if name.startswith(f"{_FIGHTS}seats/") and "/loads/" in name]
    present |= dict.fromkeys(loads, np.zeros_like(arrays[f"{_FIGHTS}own/x"]))
    return present | {"state/returns/excess": np.zeros_like(arrays["state/returns"])}
