"""What training shows while it runs. It goes to stderr, which leaves stdout to the results."""

import sys
from typing import Self

import jax

from jaxcombat.training.metrics import Row
from jaxcombat.training.plan import Plan


class Progress:
    def __init__(self, plan: Plan, steps: int, shown: bool) -> None:
        from tqdm import tqdm  # here, so that importing jaxcombat does not pay for it

        if shown:
            self.note(
                f"Training {type(plan.agent).__name__} in {plan.env.name} "
                f"on {jax.devices()[0].device_kind}, with num_envs={plan.schedule.num_envs:,}."
            )
        total = max(plan.schedule.steps, steps)
        self._bar = tqdm(
            total=total, initial=steps, unit="step", unit_scale=True, disable=not shown
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, row: Row) -> None:
        if "evaluation" in row:
            self._bar.set_postfix(wins=f"{row['evaluation']['win_rate']:.0%}", refresh=False)
        self._bar.update(min(row["steps"], self._bar.total) - self._bar.n)

    @staticmethod
    def note(text: str) -> None:
        print(text, file=sys.stderr)
