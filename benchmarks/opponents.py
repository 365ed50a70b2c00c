"""How strong the built-in opponents are, under the lock rule and from the random start."""

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax.tree_util import Partial

import jaxcombat as jc
from benchmarks.common import publish

# The pilot, its opponent, and the least and the most that it may win.
MATCHES = (
    ("expert", "straight", 0.97, 1.0),
    ("expert", "circle", 0.97, 1.0),
    ("greedy", "straight", 0.90, 1.0),
    ("genetic", "expert", 0.60, 1.0),
    ("pursuer", "expert", 0.0, 0.15),
    ("pursuer", "genetic", 0.0, 0.15),
    ("steady pursuer", "expert", 0.0, 0.15),
    ("steady pursuer", "genetic", 0.0, 0.15),
)
MAX_CRASH_RATE = 0.005
MAX_DRIFT = 200.0  # m


def pursue(holds_speed, key, fight):
    """Pulls its nose onto the opponent and heeds nothing else, at nx = 0 or constant speed."""
    _, sideways, upward = fight.sight
    pull = jnp.minimum(8.0, fight.geometry.ata * fight.own.speed / (9.81 * 0.75))
    per_metre = pull / jnp.maximum(jnp.hypot(sideways, upward), 1e-6)
    nx = holds_speed * fight.own_attitude.sin_pitch
    return jc.Loads(nx, per_metre * sideways, per_metre * upward + fight.own_attitude.cos_pitch)


PURSUERS = {"pursuer": Partial(pursue, 0.0), "steady pursuer": Partial(pursue, 1.0)}


def evaluate(pilot, opponent, fights):
    env = jc.make("expert-v0", opponent=opponent)
    return jc.evaluate(PURSUERS.get(pilot, pilot), env, fights)


def _row(figure, value, least, most):
    met = bool(least <= value <= most)
    return {"figure": figure, "value": float(value), "least": least, "most": most, "met": met}


def match_rows(fights, matches=MATCHES, evaluate=evaluate):
    rows, crashes = [], {}
    for pilot, opponent, least, most in matches:
        rates = evaluate(pilot, opponent, fights).rates
        rows.append(_row(f"{pilot} beats {opponent}", rates["WIN"], least, most))
        for name, ending in ((pilot, "CRASH"), (opponent, "OPPONENT_CRASH")):
            crashes[name] = max(crashes.get(name, 0.0), rates[ending])
    return rows + [
        _row(f"{name} crashes, in its worst match", rate, 0.0, MAX_CRASH_RATE)
        for name, rate in crashes.items()
        if name not in PURSUERS
    ]


def drift_rows(fights):
    """How far the level pilots stray from their first height in a whole episode."""
    env, key = jc.make("circle-v0", range=1e-3), jax.random.key(0)  # so that no lock ends one
    flown = jc.rollout(env, "straight", key, fights, int(env.rule.episode_steps))
    start, _ = jax.vmap(env.reset)(jax.random.split(key, fights))
    drifts = {"straight": flown.own.z - start.own.z, "circle": flown.opponent.z - start.opponent.z}
    return [
        _row(f"{name} strays in height, m", np.abs(drift).max(), 0.0, MAX_DRIFT)
        for name, drift in drifts.items()
    ]


def main(fights: int = 4096):
    rows = match_rows(fights) + drift_rows(fights)
    publish("opponents", rows, fights=fights)
    if not all(row["met"] for row in rows):
        raise SystemExit("An opponent misses its figure.")


if __name__ == "__main__":
    tyro.cli(main)
