import re
from pathlib import Path

from tests.library.running import verified_variants
from wgfarm_kernels.check import check_package
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package

GUIDE = Path(__file__).parents[2] / "docs" / "writing-a-package.md"


def test_the_guides_package_is_sound_and_right(worker):
    blocks = re.findall(
        r"^```\w+ (\S+)\n(.*?)^```", GUIDE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    files = {name: text.encode() for name, text in blocks}
    package = Package.from_files(files | {"metadata.json": refreshed(files)}, "ai.onnx.Relu")
    assert check_package(package, EXAMPLE_PROFILES).problems == []
    assert verified_variants(worker, package, package.cases) == {"vec4", "scalar"}
