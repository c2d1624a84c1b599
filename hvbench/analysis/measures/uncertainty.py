"""The error of a mean of steps. Neighbouring steps resemble each other, so they count for less than their number."""

import math
from dataclasses import dataclass

import numpy as np

from hvbench.analysis.measures.student import t_quantile

MIN_VALUES = 4


@dataclass(frozen=True)
class Estimate:
    """A mean, and how well it is known."""

    mean: float
    error: float
    """One standard error. NaN if there are too few values to tell."""
    independent: float
    """How many independent values would tell as much."""

    @property
    def relative_error(self) -> float:
        return self.error / self.mean


def estimate(values: np.ndarray) -> Estimate:
    """The mean of a series, with an error that allows for the likeness of neighbouring values.

    Autocorrelations are summed in pairs for as long as the pairs stay positive and keep falling (Geyer's rule).
    """
    count = len(values)
    mean = float(values.mean())
    if count < MIN_VALUES:
        return Estimate(mean, error=math.nan, independent=count)
    spectrum = np.abs(np.fft.rfft(values - mean, 2 * count)) ** 2
    even_count = count - count % 2
    covariances = np.fft.irfft(spectrum)[:even_count] / count
    variance = covariances[0]
    if variance <= 0:
        return Estimate(mean, error=0.0, independent=count)

    pairs = np.minimum.accumulate(covariances.reshape(-1, 2).sum(axis=1)).clip(min=0)
    steps_per_value = max(1.0, 2 * pairs.sum() / variance - 1)
    # Centring on their own mean hides about one sum's worth of lags from a short series.
    hidden_share = 1 / count
    if steps_per_value > 1:
        hidden_share = min(0.75, (4 * np.count_nonzero(pairs) - 1) / count)
    independent = max(2.0, count / steps_per_value * (1 - hidden_share))
    return Estimate(mean, error=math.sqrt(variance / independent), independent=independent)


def margin(*estimates: Estimate, confidence: float = 0.95) -> float:
    """Half the confidence interval of the logarithm of one mean, or of the ratio of two means (Welch's method)."""
    total_variance = 0.0
    weight = 0.0
    for mean in estimates:
        variance = mean.relative_error**2
        total_variance += variance
        # The errors are themselves estimated, from fewer values still than the means.
        weight += variance**2 / max(1.0, mean.independent / 2)
    if not total_variance:
        return 0.0
    degrees_of_freedom = total_variance**2 / weight
    return t_quantile(degrees_of_freedom, (1 + confidence) / 2) * math.sqrt(total_variance)
