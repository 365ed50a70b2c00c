"""Transitions that are posed and not flown, for looking at a reward."""

import jax

from jaxcombat.env.env import Env
from jaxcombat.game.fight import Transition
from jaxcombat.game.flight import Aircraft, Attitude
from jaxcombat.game.step import adjudicate


def arrival(env: Env, own: Aircraft, opponent: Aircraft) -> Transition:
    """An episode's first step, flown straight, that ends exactly here."""

    def earlier(aircraft: Aircraft) -> Aircraft:
        return aircraft.ahead(Attitude.of(aircraft), -env.physics.time_step)

    state = env.begin(jax.random.key(0), start=(earlier(own), earlier(opponent)))
    moved = state.with_seats(aircraft=(own, opponent))
    return adjudicate(env, env.view(state), moved, broken=(False, False))[1][0]
