"""How much the longest tests try. PKC_TEST_DRAWS multiplies that, and CI sets it below 1.

PKC_TEST_SEED gives other draws.
"""

import os

SEED = int(os.environ.get("PKC_TEST_SEED", 0))
TIMES = float(os.environ.get("PKC_TEST_DRAWS", 1))


def some_of(cases):
    """All of them, or evenly spaced ones from the first on."""
    return list(cases)[:: max(round(1 / TIMES), 1)]
