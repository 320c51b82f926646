"""A workload's keys, its use of stored outputs, and the cache."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.kernels.workloads import literal, no_cache, normal, tensor, workload, wrong  # noqa: F401
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.references import cache, registry
from wgfarm_kernels.references.cache import is_worth_keeping


def leaky(x=None, y=None, op="LeakyRelu", **keys):
    return workload(op, {"x": x or literal([-1, 2])}, {"y": y or tensor([2])}, "test", **keys)


def test_a_name_or_a_tunable_changes_no_key():
    first, second = leaky(), leaky(name="other", tunables={"A": 1}, provenance="notes")
    assert (first.data_key, first.check_key) == (second.data_key, second.check_key)


def test_whatever_changes_the_inputs_changes_the_data_key():
    inputs = [literal([-1, 2]), literal([-1, 3]), literal([-1, 2], "float16"), literal([0.0, 2])]
    inputs += [
        literal([-0.0, 2]),
        normal([2]),
        normal([2], seed=1),
        normal([2], scale=2),
        normal([2], "uint8"),
    ]
    works = [leaky(x) for x in inputs] + [leaky(inputs[-1], ports={"x": {"layout": "packed"}})]
    assert len({work.data_key for work in works}) == len(works)


def test_whatever_changes_the_verdict_changes_the_check_key():
    outputs = [tensor([2], tolerance=1), tensor([2], relTolerance=1), tensor([2], allowNaN=True)]
    works = [leaky(y=y) for y in (*outputs, literal([0, 2]), literal([0, 3]))]
    works += [leaky(), leaky(op="Elu"), leaky(attrs={"alpha": 0.5}), leaky(tolerance=2), leaky(since=6)]
    assert len({work.check_key for work in works}) == len(works)
    assert len({work.data_key for work in works}) == 1


def test_stored_outputs_come_first_with_exactly_their_tolerance():
    expected = leaky(y=literal([7, 7], tolerance=0.5), tolerance=9, relTolerance=0.25).prepare().expected["y"]
    assert (expected.values.tolist(), expected.atol, expected.rtol, expected.slack) == (
        [7, 7],
        0.5,
        0.25,
        None,
    )


def test_stored_outputs_beside_substitute_inputs_are_not_used():
    work = leaky(tensor([2], data={"kind": "fillFloat32"}), literal([7, 7]), op="Identity")
    data = work.prepare()
    assert work.substitute_inputs and not leaky().substitute_inputs
    assert data.expected["y"].values.tolist() == data.inputs["x"].tolist()


def test_a_reference_that_contradicts_one_stored_output_is_not_used_for_the_others():
    def top(value):
        outputs = {"values": literal([value]), "indices": tensor([1], "uint32")}
        return workload("TopK", {"x": literal([1, 5])}, outputs, "test", args={"k": 1}).prepare()

    assert top(5).expected["indices"].values.tolist() == [1]
    assert top(1).expected["indices"].values is None and top(1).expected["values"].values.tolist() == [1]


def test_without_a_reference_there_are_still_inputs_and_tolerances():
    work = workload("org.example.Op", {"x": normal([1 << 19], "float16")}, {"y": tensor([3], "float16")})
    data = work.prepare()
    assert not work.has_reference() and data.inputs["x"].shape == (1 << 19,)
    assert (data.expected["y"].values, data.expected["y"].count) == (None, 3)
    assert 0 < data.expected["y"].rtol < 0.1


def test_narrowed_int64_saturates_or_is_refused():
    def narrowed(narrowing):
        ports = {"x": {"storage": "int32", "narrowing": narrowing}, "y": {"storage": "int32"}}
        return leaky(literal([2**40, -5], "int64"), tensor([2], "int64"), "Identity", ports=ports).prepare()

    data = narrowed("saturating")
    assert data.inputs["x"].dtype == data.expected["y"].dtype == "int32"
    assert data.inputs["x"].tolist() == data.expected["y"].values.tolist() == [2**31 - 1, -5]
    with pytest.raises(PackageError, match="outside int32"):
        narrowed("checked")


def test_a_huge_case_has_keys_but_is_never_made():
    work = leaky(normal([1 << 36]), tensor([1 << 36]))
    assert work.data_key and work.check_key and work.nbytes > 1 << 38 and not work.has_reference()
    with pytest.raises(PackageError, match="at most"):
        work.prepare()


def test_a_product_larger_than_its_declared_output_is_not_computed():
    inputs = {"X": normal([1 << 20, 1]), "W": normal([1, 1 << 20])}
    assert "shape" in workload("com.microsoft.GemmFastGelu", inputs, {"Y": tensor([1])}).prepare().unverified


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A private cache that keeps every reference, however cheap."""
    monkeypatch.setenv("WGFARM_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "is_worth_keeping", lambda expected, seconds: True)
    return tmp_path / "references"


def exponential(seed=0):
    return workload("Exp", {"x": normal([3000], seed=seed)}, {"y": tensor([3000])})


def is_right(data):
    return wrong(np.exp(data.inputs["x"]), data.expected["y"]) == 0


def test_a_cached_reference_is_the_same_and_is_not_computed_again(folder, monkeypatch):
    first = exponential().prepare().expected["y"]
    monkeypatch.delattr(registry, "compute")
    np.testing.assert_equal(vars(exponential().prepare().expected["y"]), vars(first))
    assert first.slack is not None


def test_a_damaged_or_misplaced_entry_is_computed_again(folder):
    exponential(1).prepare()
    (other,) = folder.iterdir()
    exponential().prepare()
    (entry,) = set(folder.iterdir()) - {other}
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-99], whole[:5000] + bytes(64) + whole[5064:], other.read_bytes()):
        entry.write_bytes(damaged)
        assert is_right(exponential().prepare())


def test_a_cache_that_cannot_be_written_is_harmless(folder, monkeypatch):
    def full(file, **arrays):
        file.write(b"part")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    assert is_right(exponential().prepare()) and list(folder.iterdir()) == []
    folder.rmdir()
    folder.write_text("a file in the way")
    assert is_right(exponential().prepare())


def test_the_cache_stays_within_its_limit_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 110_000)
    for seed in range(1, 9):
        exponential(seed).prepare()
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        favourite = folder / f"{exponential().prepare().key}.npz"
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 110_000
    assert len(list(folder.iterdir())) == 4 and favourite.exists()


def test_a_cheap_reference_is_not_worth_the_disk():
    expected = exponential().prepare().expected
    assert is_worth_keeping(expected, 1.0) and not is_worth_keeping(expected, 0.001)


def test_threads_prepare_alike(folder):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: exponential(seed % 2).prepare(), range(12)))
    assert all(map(is_right, results)) and len({data.key for data in results}) == 2


@pytest.mark.parametrize(
    "data",
    [
        {"kind": "values", "values": ["NaN", "NaN"]},
        {"kind": "constant", "value": "NaN"},
        {"kind": "constant", "value": 1, "nanCount": 2},
    ],
)
def test_a_stored_nan_asks_for_a_nan(data):
    expected = leaky(y=tensor([2], data=data)).prepare().expected["y"]
    assert (wrong([np.nan, np.nan], expected), wrong([np.nan, 1], expected)) == (0, 1)


def test_whole_numbers_written_with_a_point_are_the_same_case():
    plain, pointed = (leaky(tensor([n], dist="linearMod", mod=n, step=n), tensor([n])) for n in (2, 2.0))
    assert (pointed.data_key, pointed.check_key) == (plain.data_key, plain.check_key)
    with pytest.raises(PackageError, match=r"shape\[0\]: should be a whole number"):
        leaky(tensor([2.5]))
