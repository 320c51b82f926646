"""Small packages, devices and timings for the recommender's tests."""

from tests.farm.synthetic import Lab, device, flat_package, variant
from wgfarm.recommend import Options, recommend

NVIDIA, AMD = device("nvidia", "ampere"), device("amd", "rdna-3")
SPACE = {"WG": [64, 128, 256]}
SIZES = [2**power for power in range(6, 18)]


def size(case):
    return case.inputs["x"].count


def by_wg(times):
    return lambda gpu, case, name, tunables: times[tunables["WG"]]


def by_variant(**times):
    return lambda gpu, case, name, tunables: times[name]


def one_variant(**keys):
    return flat_package([variant("only")], **{"space": SPACE} | keys)


def two_variants(**keys):
    return flat_package([variant("first", 10), variant("second")], **keys)


def advice_for(package, devices, behaviour, **options):
    return recommend(package, Lab(package, devices, behaviour).run(), Options(**options))
