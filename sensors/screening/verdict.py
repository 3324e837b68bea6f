"""What screening makes of one call."""

from dataclasses import dataclass, field

import numpy as np

from sensors.status import Reason, Status


@dataclass
class Verdict:
    """The default is that of a call in which all is well."""

    status: Status = Status.OK
    reasons: dict[int, str] = field(default_factory=dict)  # for each rejected sensor
    note: str = ""  # about the call as a whole
    doubts: dict[int, float] = field(default_factory=dict)  # scaled residuals that may be real local events
    lost_covariance: np.ndarray | None = None  # of the error in what stands in for the rejected readings
    coefficient_errors: np.ndarray | None = None  # a square root of their covariance, where a curved prior was refitted

    @property
    def condemned(self) -> dict[int, str]:
        return {index: why for index, why in self.reasons.items() if Reason.of(why) >= Reason.INCONSISTENT}
