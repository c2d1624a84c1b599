import math

import pytest
from scipy import stats

from hvbench.analysis.measures.student import t_quantile


@pytest.mark.parametrize("probability", [0.025, 0.5, 0.9, 0.975, 0.995])
def test_quantiles_are_scipys(probability):
    for degrees_of_freedom in (1 - 1e-16, 1, 1.01, 1.3, 2, 2.5, 7, 30.2, 1000, 1e6):
        expected = stats.t.ppf(probability, degrees_of_freedom)
        assert t_quantile(degrees_of_freedom, probability) == pytest.approx(expected, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize("degrees_of_freedom", [0, -1, math.nan])
def test_without_degrees_of_freedom_there_is_no_quantile(degrees_of_freedom):
    assert math.isnan(t_quantile(degrees_of_freedom, 0.975))
