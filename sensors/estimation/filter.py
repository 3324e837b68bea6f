"""A Kalman filter on learned dynamics, for frames that come at any time and with any of the sensors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sensors.estimation.dynamics import Dynamics, products
from sensors.estimation.gains import Covariances, Setting, rounded_pace
from sensors.estimation.tracking import SAME_PACE, Frame, Track, Tracker, slices, substeps, timing
from sensors.layout import Layout
from sensors.routines import Compiler, interpreted

_NOTABLE_WOBBLE = 0.05  # scaled. Below it, frames that come fast keep their settled gains


class Filter(Tracker):
    def __init__(self, layout: Layout, dynamics: Dynamics, compile_: Compiler = interpreted) -> None:
        super().__init__(layout, dynamics, len(dynamics.change))
        self.dynamics, self.covariances = dynamics, Covariances(dynamics)
        self._places = slices({name: math.prod(shape) for name, shape in self.covariances.shapes.items()})
        self.gains_size = self._places["known"].stop
        shapes = [(self.size,), self.all_sensors.shape, self.all_inputs.shape, timing(1).shape, (self.gains_size,)]
        self._advance, self._finish = compile_(self._substep, shapes), compile_(self._step, shapes)
        self.routine_shapes = [*shapes[:3], (2,), shapes[4]]

    def start(self, inputs: np.ndarray, known: np.ndarray) -> Track:
        """The states of training that go with these inputs."""
        weights, covariance = self.given_inputs(known)
        numbers = np.zeros(self.size)
        numbers[self.parts["state"]] = self.scaled_inputs(inputs)[0][known] @ weights
        setting = Setting(1.0, self.all_sensors.tobytes(), (~self.all_sensors).tobytes(), known.tobytes())
        return Track(numbers, self.covariances.at(covariance, setting), True)

    def given_inputs(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The regression of a first (x, u) on the known inputs, and the covariance that it leaves."""
        covariance, given = self.dynamics.start, self.parts["u"].start + np.flatnonzero(known)
        weights = np.linalg.solve(covariance[np.ix_(given, given)] + 1e-6 * np.eye(len(given)), covariance[given])
        return weights, covariance - covariance[:, given] @ weights

    def following(self, track: Track, frame: Frame, present: np.ndarray, used: np.ndarray, known: np.ndarray) -> Track:
        last = track.gains.setting.pace
        same = _is_near(frame.pace, last) and substeps(frame.pace) == substeps(last)
        setting = Setting(
            last if same else rounded_pace(frame.pace), present.tobytes(), used.tobytes(), known.tobytes()
        )
        wobble, is_notable = None, False
        if not _is_near(frame.pace, 1.0):
            wobble, is_notable = self._wobble(track.numbers, frame.pace, frame.inputs, known)
        gains = self.covariances.following(track.gains, setting, wobble if is_notable else None)
        arguments = np.where(present, frame.readings, np.nan), np.where(known, frame.inputs, np.nan), timing(frame.pace)
        numbers = track.numbers
        for routine in [self._advance] * (substeps(frame.pace) - 1) + [self._finish]:
            passed = routine(out := np.empty(self.size), numbers, *arguments, gains.packed)
            numbers = out
        return Track(numbers, gains, passed)

    def limits(self, track: Track) -> np.ndarray:
        return track.gains.packed[self._places["limits"]]

    def is_familiar(self, numbers: Any) -> Any:
        return (abs(numbers[: len(self.dynamics.reach)]) <= self.dynamics.reach).all()

    def unpacked(self, gains: Any) -> dict[str, Any]:
        return {name: gains[self._places[name]].reshape(*shape) for name, shape in self.covariances.shapes.items()}

    # The rest is straight-line code, which can be recorded.

    def routine(self, last: Any, readings: Any, inputs: Any, paces: Any, gains: Any) -> tuple[Any, Any]:
        """A frame on settled gains, and whether that is all that it needs. `paces` are its own and theirs."""
        pace = paces[0]
        is_steady = _is_near(pace, 1.0) | ~self._wobble(last, pace, inputs, self.all_inputs)[1]
        is_plain = _is_near(pace, paces[1]) & (pace < 1.5) & is_steady
        fits, numbers = self._step(last, readings, inputs, timing(pace, 1), gains)
        return is_plain & fits, numbers

    def _wobble(self, last: Any, pace: Any, inputs: Any, known: np.ndarray) -> tuple[Any, Any]:
        """At another pace than training's, an input that has changed did so at a time that the dynamics do not know.

        Gives the (m,) deviation that this adds to the inputs, and whether it matters.
        """
        if not len(known):
            return np.zeros(0), np.False_
        change = np.where(known, self.scaled_inputs(inputs)[0] - last[self.parts["u"]], 0.0)
        wobble = abs(change) * np.maximum(1 - 1 / np.maximum(pace, 1.0), 0.5 * (1 - pace))
        return wobble, wobble.max() > _NOTABLE_WOBBLE * np.less(pace, 1.0)

    def predicted(self, state: Any, inputs: Any, share: Any, change: Any) -> tuple[Any, Any]:
        """(x, u) after `share` of a step, and which inputs were known."""
        dynamics, x, u, known = self.dynamics, state[self.parts["x"]], state[self.parts["u"]], self.all_inputs
        if len(u):
            given, known = self.scaled_inputs(inputs)
            u = np.where(known, given, u + share * (dynamics.input_carry @ u - u))
        x = x + share * (change @ np.concatenate([x, u, products(x, dynamics.picks, dynamics.reach)]))
        return np.concatenate([x, u]), known

    def corrected(self, state: Any, readings: Any, gain: Any) -> tuple[Any, Any, Any]:
        """(x, u) after the readings, their innovations, and which of them are present."""
        z, present = self.scaled_readings(readings)
        innovations = np.where(present, z - self.dynamics.observation @ state[self.parts["x"]], 0.0)
        return state + gain @ innovations, innovations, present

    def _substep(self, last: Any, readings: Any, inputs: Any, timing: Any, gains: Any) -> tuple[Any, Any]:
        state, _ = self.predicted(last, inputs, timing[0], self.unpacked(gains)["change"])
        return 1.0, np.concatenate([state, last[self.parts["scores"].start :]])

    def _step(self, last: Any, readings: Any, inputs: Any, timing: Any, gains: Any) -> tuple[Any, Any]:
        g: Mapping[str, Any] = self.unpacked(gains)
        state, known = self.predicted(last, inputs, timing[0], g["change"])
        state, innovations, present = self.corrected(state, readings, g["gain"])
        misses = innovations, g["residuals"] @ innovations, g["scale"]  # each less what the others predict of it
        numbers, sizes = self.watched(last, readings, present, g["used"], misses, timing)
        fits = np.concatenate([sizes <= g["limits"], present == g["present"], known == g["known"]]).all()
        return fits & self.is_familiar(state), np.concatenate([state, *numbers])


def _is_near(pace: Any, other: Any) -> Any:
    return np.less_equal(abs(pace - other), SAME_PACE * other)
