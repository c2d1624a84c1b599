"""The error of a mean of steps. Neighbouring steps resemble each other, so they count for less than their number."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

MIN_VALUES = 4


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    """One standard error."""
    independent: float
    """How many independent values would tell as much."""

    @property
    def relative_error(self) -> float:
        return self.error / self.mean


def estimate(values: np.ndarray) -> Estimate:
    """Autocorrelations are summed in pairs for as long as these stay positive and keep falling (Geyer's rule)."""
    count, centred = len(values), values - values.mean()
    if count < MIN_VALUES:
        return Estimate(float(values.mean()), math.nan, count)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * count)) ** 2)[: count - count % 2] / count
    if covariances[0] <= 0:
        return Estimate(float(values.mean()), 0.0, count)
    pairs = np.minimum.accumulate(covariances.reshape(-1, 2).sum(axis=1)).clip(min=0)
    steps_per_value = max(1.0, 2 * pairs.sum() / covariances[0] - 1)
    # Centring on their own mean hides about one sum's worth of lags from a short series.
    hidden = min(0.75, (4 * np.count_nonzero(pairs) - 1) / count) if steps_per_value > 1 else 1 / count
    independent = max(2.0, count / steps_per_value * (1 - hidden))
    return Estimate(float(values.mean()), math.sqrt(covariances[0] / independent), independent)


def margin(*estimates: Estimate, confidence: float = 0.95) -> float:
    """Half the interval of the logarithm of one mean, or of the ratio of two (Welch)."""
    variances = [one.relative_error**2 for one in estimates]
    if not sum(variances):
        return 0.0
    # The errors are themselves estimated, from fewer values still than the means.
    weights = (variance**2 / max(1.0, one.independent / 2) for variance, one in zip(variances, estimates, strict=True))
    return float(stdtrit(sum(variances) ** 2 / sum(weights), (1 + confidence) / 2)) * math.sqrt(sum(variances))
