import pytest

from tests.library.published import OP_IDS, with_templates
from tests.library.running import verified_variants
from wgfarm_kernels.sources import load_packages


@pytest.mark.parametrize("op_id", OP_IDS)
def test_a_published_package_passes_its_own_tests(op_id, corpus, tmp_path, worker):
    (package,) = load_packages(str(with_templates(corpus, op_id, tmp_path)))
    assert package.warnings == []
    variants = verified_variants(worker, package, package.tests.cases, space={})
    assert variants == {variant.id for variant in package.manifest.variants}
