"""Our learners, by one call of `jc.train`. Its own evaluations are off, as the peers' are."""

import jax

import jaxcombat as jc
from benchmarks.rivals.link import FOREVER, Link


def main():
    link, latest = Link(), {}
    make_run = jc.Run.at

    # A callback gets metrics but no policy, so this notes each run that training passes through.
    def note_run(*arguments, **keywords):
        latest["run"] = make_run(*arguments, **keywords)
        return latest["run"]

    def export():
        return jax.device_get(latest["run"].last_policy.controller)

    jc.Run.at = note_run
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
