"""Learning-rate schedules. Each is a function of the step, so there is no state to save."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from common.typed import Positive, Share

Kind = Literal["warmup_const_decay", "one_cycle", "steps"]


@dataclass
class Schedule:
    kind: Kind = "warmup_const_decay"  # warmup_const_decay, one_cycle or steps
    warmup: Share = 0.02  # warmup_const_decay: share of the run spent rising to base_lr
    decay_from: Share = 0.6  # warmup_const_decay: share of the run after which the rate falls
    floor: Share = 0.05  # warmup_const_decay: first and last rate, as a share of base_lr
    pct_start: Share = 0.3  # one_cycle: share of the run spent rising
    div_factor: Positive = 25.0  # one_cycle: base_lr over the first rate
    final_div_factor: Positive = 1e4  # one_cycle: the first rate over the last
    cycle_momentum: bool = False  # one_cycle: Adam's beta1 falls from 0.95 to 0.85 and returns
    milestones: list[int] = field(default_factory=list)  # steps: epochs; -1 is the last one
    factor: Positive = 0.5  # steps: multiplies the rate after each milestone

    def __call__(self, step: int, steps: int, epoch_steps: int) -> float:
        """The share of base_lr for `step`, which counts from 1 to `steps`."""
        if self.kind == "one_cycle":
            first = 1 / self.div_factor
            return self._one_cycle(step, steps, first, 1.0, first / self.final_div_factor)
        if self.kind == "steps":
            epochs = [n if n >= 0 else steps // epoch_steps + n + 1 for n in self.milestones]
            return self.factor ** sum(step > epoch * epoch_steps for epoch in epochs)
        corners = [0, self.warmup, max(self.warmup, self.decay_from), 1]
        last = self.floor if corners[2] < 1 else 1
        return float(np.interp(step / steps, corners, [self.floor, 1, 1, last]))

    def beta1(self, step: int, steps: int) -> float | None:
        cycles = self.kind == "one_cycle" and self.cycle_momentum
        return self._one_cycle(step, steps, 0.95, 0.85, 0.95) if cycles else None

    def _one_cycle(self, step: int, steps: int, first: float, peak: float, last: float) -> float:
        """Cosine arcs between the corners of torch's OneCycleLR."""
        begin, end, start, target = 1.0, self.pct_start * steps, first, peak
        if step > end or end <= begin:
            begin, end, start, target = end, steps, peak, last
        arc = (1 + math.cos(math.pi * (step - begin) / (end - begin))) / 2 if end > begin else 1
        return target + (start - target) * arc
