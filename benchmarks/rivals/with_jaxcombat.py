"""Our learners, by one call of `jc.train`. Its own evaluations are off, as the peers' are."""

import jax

import jaxcombat as jc
from benchmarks.rivals.link import FOREVER, Link
from jaxcombat.training import driver


def main():
    link, latest = Link(), {}
    extended = driver._extended

    # A callback gets metrics but no policy, so this notes each state that training passes through.
    def note(*arguments):
        latest["history"] = extended(*arguments)
        return latest["history"]

    def export():
        history = latest["history"]
        return jax.device_get(history.plan.agent.policy(history.checkpoint.state.agent))

    driver._extended = note
    jc.train(
        link.algorithm,
        jc.make(link.scenario, actions=link.actions),
        seed=link.seed,
        steps=FOREVER,
        evaluate_every=FOREVER,
        progress=False,
        callback=lambda row: link.show(row["steps"], row["updates"], export, lambda _: None),
        **vars(link.settings),
    )


if __name__ == "__main__":
    main()
