"""A Gaussian model of healthy readings. It predicts each sensor from the others."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ReadingsModel:
    """All float64. Scaled readings are z = (reading - mean) / spread."""

    mean: np.ndarray  # (n,) in each sensor's unit
    spread: np.ndarray  # (n,) likewise: the RMS deviation from the mean, over everything in that unit
    covariance: np.ndarray  # (n, n) of z, noise included
    threshold: np.ndarray  # (n,) the largest healthy residual, in standard deviations
    familiar: np.ndarray  # () the largest healthy squared Mahalanobis distance
    samples: np.ndarray  # () how many samples the covariance came from
    usual: np.ndarray  # () the squared distance past which sigma widens: about the largest among those samples

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "ReadingsModel":
        arrays = {"readings.usual": arrays["readings.familiar"], **arrays}  # format 1 has no widening below that
        return cls(**{field.name: arrays[f"readings.{field.name}"] for field in fields(cls)})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"readings.{field.name}": np.asarray(getattr(self, field.name), np.float64) for field in fields(self)}

    def scaled(self, readings: np.ndarray) -> np.ndarray:
        return (readings - self.mean) / self.spread

    def detectable_faults(self) -> np.ndarray:
        """(n,) the offset, in each sensor's unit, that screening notices in 99% of calls while the rest are healthy."""
        count = len(self.mean)
        deviation = np.sqrt(Conditional.of(self.covariance, np.ones(count, bool)).variance)
        return (self.threshold * np.sqrt(1 + count / self.samples) + 2.33) * deviation * self.spread


@dataclass(frozen=True)
class Conditional:
    """What a set of sensors in use says about every sensor."""

    covariance: np.ndarray  # (n, n)
    precision: np.ndarray  # (n, n): the inverse of the covariance of these sensors, or of more
    used: np.ndarray  # (n,) bool
    fill: np.ndarray  # (lost, n): each sensor that is not in use, from those that are
    variance: np.ndarray  # (n,) of the error in predicting each sensor from the *other* sensors in use
    lost_covariance: np.ndarray  # (lost, lost) of the errors of the sensors not in use

    @classmethod
    def of(cls, covariance: np.ndarray, used: np.ndarray) -> "Conditional":
        kept, lost = np.flatnonzero(used), np.flatnonzero(~used)
        # Through the Cholesky factor: with exact readings the covariance has a condition number near 1e13.
        whitener = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(kept, kept)]))
        explained = whitener @ covariance[np.ix_(kept, lost)]
        lost_covariance = covariance[np.ix_(lost, lost)] - explained.T @ explained
        precision, fill, variance = np.zeros(covariance.shape), np.zeros((len(lost), len(used))), np.empty(len(used))
        precision[np.ix_(kept, kept)], fill[:, kept] = whitener.T @ whitener, explained.T @ whitener
        variance[kept], variance[lost] = 1 / precision.diagonal()[kept], lost_covariance.diagonal()
        return cls(covariance, precision, used, fill, variance, lost_covariance)

    @cached_property
    def lost(self) -> np.ndarray:
        return (~self.used).nonzero()[0]

    @cached_property
    def used_variance(self) -> np.ndarray:
        """(n,): `variance`, and zero for a sensor not in use."""
        return self.variance * self.used

    @property
    def predictor(self) -> np.ndarray:
        """(n, n): z @ predictor gives each sensor from the other sensors in use."""
        return self.judge(np.eye(len(self.used)), np.inf)[0]

    def filled(self, z: np.ndarray) -> np.ndarray:
        """A copy of (..., n), in which each sensor not in use has its prediction."""
        z = np.where(self.used, z, 0.0)
        z[..., self.lost] = z @ self.fill.T
        return z

    def judge(self, z: np.ndarray, samples: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For z of shape (..., n): the predictions, each used sensor's squared score, and the squared distance."""
        z = self.filled(z)
        weighted = z @ self.precision
        distance = (weighted * z).sum(axis=-1, keepdims=True)
        residuals, _, scores = standing(weighted, distance, self.used_variance, samples)
        return z - residuals, scores, distance[..., 0]


def standing(weighted: Any, distance: Any, used_variance: Any, samples: float) -> tuple[Any, Any, Any]:
    """From precision @ z and the squared distance: each sensor's residual, its part of the distance, its squared score.

    A score is a residual in standard deviations. A covariance from few samples extrapolates badly, so the deviation
    grows with the other sensors' distance from the mean, as in a Student t regression.
    """
    residuals = weighted * used_variance
    parts = weighted * residuals
    return residuals, parts, parts / (1 + abs(distance - parts) / samples)
