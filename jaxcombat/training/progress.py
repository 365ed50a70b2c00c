"""What training shows while it runs. It goes to stderr, which leaves stdout to the results."""

import sys
from typing import Self

from jaxcombat.arena.statistics import interquartile_mean
from jaxcombat.training.metrics import Row
from jaxcombat.training.trainer import Trainer


class Progress:
    def __init__(self, trainer: Trainer, steps: int, shown: bool) -> None:
        from tqdm import tqdm  # here, so that importing jaxcombat does not pay for it

        plan, devices = trainer.plans[0], trainer.programs.devices
        if shown:
            self.note(
                f"Training {_times(len(trainer.plans), plan.learner)} in {plan.env.name} on "
                f"{_times(len(devices), devices[0].device_kind)}, "
                f"with num_envs={plan.schedule.num_envs:,}."
            )
        total = max(plan.schedule.steps, steps)
        self._bar = tqdm(
            total=total, initial=steps, unit="step", unit_scale=True, disable=not shown
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, rows: list[Row]) -> None:
        """From the latest row of each member that went on."""
        if wins := [row["evaluation"]["win_rate"] for row in rows if "evaluation" in row]:
            self._bar.set_postfix(wins=f"{interquartile_mean(wins):.0%}", refresh=False)
        if rows:
            self._bar.update(min(rows[0]["steps"], self._bar.total) - self._bar.n)

    @staticmethod
    def note(text: str) -> None:
        print(text, file=sys.stderr)


def _times(count: int, thing: str) -> str:
    return thing if count == 1 else f"{count} × {thing}"
