"""The fixed parts of a CNO's filtered activation."""

from functools import cache

import numpy as np

SLOPE = 0.2  # of its leaky ReLU


@cache
def resampling(old: int, new: int) -> np.ndarray:
    """(new, old): the ideal low-pass filter and interpolation between two periodic grids."""
    if new < old:
        return np.ascontiguousarray(resampling(new, old).T) * (new / old)
    spectrum = np.fft.rfft(np.eye(old), axis=0)
    if new > old and old % 2 == 0:
        spectrum[-1] /= 2  # the highest frequency stands for its mirror image too
    return np.fft.irfft(spectrum, new, axis=0) * (new / old)
