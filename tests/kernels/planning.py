"""Planning a one-case package, for the tests of selection and of plans."""

from tests.kernels.packages import case, manifest, package, step, variant
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.planner import Planner

DEFAULTS, APPLE, NVIDIA = EXAMPLE_PROFILES.values()


def candidates(content, profile=DEFAULTS, test=None, **keys):
    built = package(content, tests=[test or case()], **keys)
    return Planner(built).candidates(built.cases[0], profile)


def selected(*args, **keys):
    return next((found for found in candidates(*args, **keys) if found.selected), None)


def one_pass(manifest_keys=None, **keys):
    return manifest(variant(passes=[step(**keys)]), **manifest_keys or {})


def printing(text, **keys):
    """What a template of this text renders to in the selected variant."""
    found = selected(
        keys.pop("content", None), templates={"neg.wgsl.jinja": text} | keys.pop("more", {}), **keys
    )
    return found.plan.passes[0].wgsl if found.plan else found.problem
