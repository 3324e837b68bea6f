"""Finding the few sensors that spoil a call."""

from typing import NamedTuple

import numpy as np

from sensors.layout import Layout
from sensors.screening.consistency import MISSES, PREDICTED, Consistency, Fit
from sensors.status import EITHER

MAX_FAULTS = 3  # inconsistent readings left out of one call; more than that is an unfamiliar state
_SEARCH_DEPTH = (
    MAX_FAULTS + 2
)  # two faults can make a healthy sensor between them look worst, which is readmitted later
_CLEAR_LEAD = 3.0  # in squared distance: the blamed sensor must be e^1.5 times as likely as the next culprit
_UNEXPLAINED = "the readings are unlike those in training, and no few sensors explain it"


class Blame(NamedTuple):
    fit: Fit  # the one to use
    faulty: list[int]  # the sensors that it leaves out
    doubt: str = ""  # why the call is still unfamiliar
    rivals: tuple[int, ...] = ()  # sensors of which one is wrong


class Isolation:
    def __init__(self, layout: Layout, consistency: Consistency) -> None:
        self._layout, self._consistency, self._least = layout, consistency, layout.min_sensors
        self._assumed = [sensor.noise_assumed for sensor in layout.sensors]
        hint = ". The sensor noise was assumed: if it is larger, declare it with --noise and train again"
        self.noise_hint = hint if any(self._assumed) else ""

    def __call__(self, z: np.ndarray, fit: Fit) -> Blame:
        """Leave out the worst sensor, again and again, until the rest agree."""
        count = len(z) - len(fit.subset.lost)
        most = min((count - 1) // 2, count - self._least, _SEARCH_DEPTH)  # more must stay than go
        blame, removed, before = Blame(fit, [], _UNEXPLAINED + self.noise_hint), list[int](), fit
        while len(removed) < most and not before.consistent and not self._is_hopeless(before, most - len(removed)):
            worst, runner_up = int(before.worst), int(before.runner_up)
            removed.append(worst)
            rest = self._consistency.fit(z, [*before.subset.lost, worst])
            guilty = self._standing_out(removed, rest)
            if rest.consistent and guilty != removed:
                rest = self._consistency.fit(z, [*fit.subset.lost, *guilty])
                if not rest.consistent:
                    break
            if rest.consistent and worst in guilty and self._is_a_toss_up(z, before, rest):
                names = " or ".join(self._layout.sensors[index].name for index in sorted((worst, runner_up)))
                doubt = f"{names} disagrees with the rest, and the other sensors cannot tell which: {EITHER}"
                return blame._replace(doubt=doubt, rivals=(worst, runner_up))
            if (rest.consistent or guilty == removed) and self._is_proven(z, guilty, rest):
                blame = Blame(rest, guilty, "" if rest.consistent else blame.doubt)
            before = rest
        return blame

    def _is_hopeless(self, fit: Fit, removals: int) -> bool:
        """Whether the distance is spread so widely that a few sensors cannot carry it."""
        return fit.distance > 2 * self._consistency.familiar + 4 * removals * fit.worst_part

    def _standing_out(self, removed: list[int], rest: Fit) -> list[int]:
        """The removed readings that are far off, even allowing for how odd the remaining ones are."""
        # While the rest disagree too, all of their distance might be an error of the model's.
        allowance = 1 + rest.distance / (self._consistency.samples if rest.consistent else 1)
        return [index for index in removed if rest.at(MISSES, index) > allowance]

    def _is_a_toss_up(self, z: np.ndarray, before: Fit, rest: Fit) -> bool:
        # With no spare sensor among the rest, any culprit leaves a rest that agrees.
        close = before.worst_part - before.runner_up_part < _CLEAR_LEAD or rest.spare < 1
        return close and self._consistency.fit(z, {*before.subset.lost, int(before.runner_up)}).consistent

    def _is_proven(self, z: np.ndarray, guilty: list[int], rest: Fit) -> bool:
        """An assumed noise condemns no sensor, and nor does a doubtful rest: then it takes more than the spread."""
        return len(guilty) <= MAX_FAULTS and all(
            (rest.consistent and not self._assumed[i]) or abs(z.item(i) - rest.at(PREDICTED, i)) > 1 for i in guilty
        )
