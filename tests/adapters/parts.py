"""A user's module of parts, which another process can import."""

import jax


def height(t):
    return t.own.z / 1000


class Wandering:
    """A reward whose memory holds a key and a vector."""

    def init(self, key):
        return key, jax.numpy.zeros(2)

    def score(self, memory, t):
        key, draw = jax.random.split(memory[0])
        total = memory[1] + jax.random.uniform(draw, (2,))
        return (key, total), total.sum()
