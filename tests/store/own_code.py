"""The user's code of the stored run `format_2_own_code`."""

import jax
import jax.numpy as jnp

import jaxcombat as jc


def reward(t):
    return jc.rewards.shaped(t) | {"effort": -0.01 * t.controls.nz, "held": 0.1 * t.own_lock}


def observation(fight):
    return [fight.geometry.ata, fight.geometry.distance / 1000, fight.opponent_lock]


def start(key):
    return (0, 0, 5000, 250, 0, 0), (jax.random.uniform(key) * 900, 600, 5000, 250, 0, 0)


class Weaver:
    def init(self, key):
        return {"count": 0, "key": key}

    def act(self, memory, key, fight):
        roll = jnp.sin(memory["count"] / 3) * jax.random.uniform(memory["key"])
        return memory | {"count": memory["count"] + 1}, jc.Controls(0.0, 3.0, roll)


def code():
    opponent = [jax.tree_util.Partial(turn, 2.0), Weaver(), jc.pretrained("circle-v0")]
    return {"reward": reward, "observation": observation, "start": start, "opponent": opponent}


def turn(load, key, fight):
    return jc.Controls(0.0, load, 1.0)
