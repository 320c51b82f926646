"""Which edits to a manifest the evidence supports."""

from wgfarm.recommend.advice import Advice, Recommendation, advise, recommend
from wgfarm.recommend.judge import Judge
from wgfarm.recommend.options import Options
from wgfarm.recommend.prediction import Change, Efficiency, Missing, Prediction, Violation

__all__ = [
    "Advice",
    "Change",
    "Efficiency",
    "Judge",
    "Missing",
    "Options",
    "Prediction",
    "Recommendation",
    "Violation",
    "advise",
    "recommend",
]
