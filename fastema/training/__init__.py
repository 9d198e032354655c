"""Moving averages in a training loop: shadow variables and momentum."""

from fastema.training.momentum import momentum_step
from fastema.training.shadows import ExponentialMovingAverage

__all__ = ["ExponentialMovingAverage", "momentum_step"]
