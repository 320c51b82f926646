"""Ops and modes that one of ONNX's engines lacks or gets wrong have a right reference, or none."""

import numpy as np
import pytest

from tests.kernels.test_references import assert_agrees_with_onnx
from tests.kernels.workloads import literal, no_cache, normal, tensor, workload, wrong  # noqa: F401


def recurrent(steps=2, lengths=None, **attrs):
    """One cell whose gates all get 2x + h."""
    shape = [1, steps, 1] if attrs.get("layout") else [steps, 1, 1]
    inputs = {
        "X": literal(np.ones(shape)),
        "W": literal(np.full((1, 4, 1), 2.0)),
        "R": literal(np.ones((1, 4, 1))),
    } | ({"sequence_lens": literal(lengths, "int32")} if lengths else {})
    return workload("LSTM", inputs, {"Y_h": tensor([1, 1, 1])}, "test", attrs={"hidden_size": 1, **attrs})


def last_state(steps, clip=np.inf, coupled=False, output=np.tanh):
    h = c = 0.0
    for _ in range(steps):
        total = min(2 + h, clip)
        gate = 1 / (1 + np.exp(-total))
        c = (1 - gate if coupled else gate) * c + gate * np.tanh(total)
        h = gate * output(c)
    return [h]


@pytest.mark.parametrize(
    ("keys", "want"),
    [
        ({"lengths": [1]}, last_state(1)),
        ({"clip": 1.9}, last_state(2, clip=1.9)),
        ({"input_forget": 1}, last_state(2, coupled=True)),
        ({"activations": ["Sigmoid", "Tanh", "Relu"]}, last_state(2, output=abs)),
    ],
)
def test_a_recurrent_reference_heeds_lengths_clipping_and_activations(keys, want):
    data = recurrent(**keys).prepare()
    assert not data.unverified
    assert wrong(want, data.expected["Y_h"]) == 0
    assert wrong(last_state(2), data.expected["Y_h"]) == 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"steps": 0}, "empty sequence"),
        ({"activations": ["Sigmoid", "Softplus", "Tanh"]}, "Softplus"),
        ({"layout": 1, "clip": 1.9}, "layout"),
        ({"activations": ["LeakyRelu", "Tanh", "Affine"], "activation_alpha": [0.5]}, "activation_alpha"),
    ],
)
def test_a_recurrent_call_that_no_engine_gets_right_has_no_reference(keys, words):
    assert words in recurrent(**keys).prepare().unverified


def test_an_unsorted_top_k_has_a_reference_only_for_one_element():
    def unverified(k):
        outputs = {"Values": tensor([k]), "Indices": tensor([k], "uint32")}
        work = workload("TopK", {"X": literal([3, 9, 4])}, outputs, attrs={"sorted": 0}, args={"k": k})
        return work.prepare().unverified

    assert not unverified(1) and "unsorted" in unverified(2)


def test_interpolated_integers_never_rest_on_the_rounding_of_one_engine():
    inputs, outputs = {"X": tensor([1, 1, 400, 400], "uint8")}, {"Y": tensor([1, 1, 600, 600], "uint8")}
    assert (
        "both engines" in workload("Resize", inputs, outputs, attrs={"mode": "linear"}).prepare().unverified
    )


def quantized(bits, zeros=None, **attrs):
    """Three blocks of 16, the last of them partly used."""
    inputs = {
        "A": normal([2, 3, 40]),
        "B": tensor([5, 3, 2 * bits], "uint8", dist="randint", min=0, max=256),
        "scales": normal([5, 3]),
        **({"zero_points": zeros} if zeros else {}),
        "bias": normal([5]),
    }
    attrs |= {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    return workload("com.microsoft.MatMulNBits", inputs, {"Y": tensor([2, 3, 5])}, attrs=attrs)


@pytest.mark.parametrize(
    ("bits", "zeros"),
    [
        (2, None),
        (4, None),
        (8, None),
        (4, tensor([5, 3], dist="randint", min=5, max=11)),
        (4, tensor([5, 2], "uint8", dist="randint", min=0, max=256)),
    ],
)
def test_a_block_quantized_product_agrees_with_onnxruntime(bits, zeros):
    assert_agrees_with_onnx(quantized(bits, zeros), "Y")


def test_eight_bit_weights_take_float_zero_points_as_they_take_bytes():
    points = np.arange(15).reshape(5, 3) + 120
    floats, packed = quantized(8, literal(points)), quantized(8, literal(points, "uint8"))
    assert_agrees_with_onnx(packed, "Y")
    assert wrong(floats.prepare().expected["Y"].values, packed.prepare().expected["Y"]) == 0


def test_a_product_at_a_free_precision_has_no_reference():
    assert "accuracy_level" in quantized(4, accuracy_level=4).prepare().unverified


STARTS, PAST, TABLE = [0, 3, 3, 4], [2, 1, 5], [[4, 1, 6], [3, 0, 0], [0, 5, 2]]
QKV = np.random.default_rng(0).normal(size=(4, 8, 6)).astype(np.float16)
CACHES = np.random.default_rng(1).normal(size=(2, 7, 2, 2, 6)).astype(np.float16)


def paged(packed=False, slots=None, table=TABLE, **attrs):
    """Four query heads on two cache heads; the middle sequence brings no token."""
    parts = {"query": QKV} if packed else {"query": QKV[:, :4], "key": QKV[:, 4:6], "value": QKV[:, 6:]}
    floats = {port: part.reshape(4, -1) for port, part in parts.items()}
    floats |= {"key_cache": CACHES[0], "value_cache": CACHES[1]}
    whole = {"cumulative_sequence_length": STARTS, "past_seqlens": PAST, "block_table": table}
    whole |= {"slot_mapping": slots} if slots else {}
    inputs = {port: literal(array, "float16") for port, array in floats.items()}
    inputs |= {port: literal(array, "int32") for port, array in whole.items()}
    outputs = {"output": tensor([4, 24], "float16"), "value_cache": tensor(CACHES[1].shape, "float16")}
    attrs |= {"num_heads": 4, "kv_num_heads": 2}
    return workload("com.microsoft.PagedAttention", inputs, outputs, "test", attrs=attrs).prepare()


def attention_token_by_token(slots, scale):
    keys, values = CACHES.reshape(2, 14, 2, 6).astype(np.float64)
    for row, slot in zip(QKV, slots, strict=True):
        if slot >= 0:
            keys[slot], values[slot] = row[4:6], row[6:]
    seen = [[8, 9, 2], [8, 9, 2, 3], [8, 9, 2, 3, 12], [0, 1, 10, 11, 4, 5]]
    result = np.empty((4, 4, 6))
    for token, head in np.ndindex(4, 4):
        weights = np.exp(keys[seen[token], head // 2] @ QKV[token, head] * scale)
        result[token, head] = weights @ values[seen[token], head // 2] / weights.sum()
    return result.ravel(), values.ravel()


@pytest.mark.parametrize("keys", [{}, {"packed": True}, {"scale": 0.2}, {"slots": [2, -1, 13, 5]}])
def test_paged_attention_writes_the_cache_and_attends_to_each_history(keys):
    expected = paged(**keys).expected
    result, cache = attention_token_by_token(keys.get("slots", [2, 3, 12, 5]), keys.get("scale", 6**-0.5))
    assert wrong(result, expected["output"]) == wrong(cache, expected["value_cache"]) == 0
    assert wrong(result * 1.05, expected["output"]) > 24


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"slots": [2, 2, 12, 5]}, "collide"), ({"table": [[4, -1, 6], *TABLE[1:]]}, "outside the cache")],
)
def test_paged_attention_with_an_undefined_result_has_no_reference(keys, words):
    assert words in paged(**keys).unverified


def test_a_small_paged_case_cannot_ask_for_a_huge_history():
    cache, token = normal([1, 1 << 15, 1, 1]), normal([1, 1])
    inputs = {"query": token, "key": token, "value": token, "key_cache": cache, "value_cache": cache}
    inputs |= {
        "cumulative_sequence_length": literal([0, 1], "int32"),
        "past_seqlens": literal([2**31 - 2], "int32"),
        "block_table": tensor([1, 1 << 16], "int32", dist="constant", value=0),
    }
    attrs = {"num_heads": 1, "kv_num_heads": 1}
    case = workload("com.microsoft.PagedAttention", inputs, {"output": tensor([1, 1])}, attrs=attrs)
    assert "too long" in case.prepare().unverified
