import functools

import jax
import numpy as np

import jaxcombat as jc
from jaxcombat.parts.actions import manoeuvre
from jaxcombat.pilots.search import look_ahead
from tests.helpers import KEY, calm, fight_at, random_poses

POSES = random_poses(128, spread=1500.0)
KEYS = jax.random.split(KEY, len(POSES))


def test_greedy_flies_the_best_of_the_seven():
    def choices(env, pose):
        fight = fight_at(env, *pose)
        options = jax.vmap(manoeuvre, (0, None))(np.arange(7), fight)
        scores = jax.vmap(lambda loads: look_ahead(fight, loads, 0.5, 2))(options)
        return jc.pilots.Greedy().act((), KEY, fight)[1], options, scores

    chosen, options, scores = jax.device_get(jax.jit(jax.vmap(choices, (None, 0)))(calm(), POSES))
    best = scores.argmax(1)
    assert len(set(best)) >= 4
    np.testing.assert_allclose(chosen, np.array(options)[:, np.arange(len(best)), best], atol=1e-5)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0))
def fitness(pilot, env, pose, key):
    fight = fight_at(env, *pose)
    return look_ahead(fight, pilot.act((), key, fight)[1], pilot.seconds, 4)


def test_evolution_improves_on_the_first_generation_and_never_loses_the_best():
    first, fourth = (
        np.asarray(fitness(jc.pilots.Genetic(population=8, generations=count), calm(), POSES, KEYS))
        for count in (1, 4)
    )
    assert np.all(fourth >= first - 1e-5)
    assert np.mean(fourth > first + 1e-4) > 0.9
