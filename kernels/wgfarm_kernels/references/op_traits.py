"""What is known about ops beyond their schemas."""

import numpy as np

from wgfarm_kernels.dtypes import integer_range, is_float
from wgfarm_kernels.references.call import Arrays, Call, NoReference


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move, select or compare values, so there is nothing to round.
_EXACT = _names(
    """Abs And ArgMax ArgMin BitCast Cast CastLike Ceil CenterCropPad Clip Compress Concat Constant
    ConstantOfShape DepthToSpace Dropout Equal Expand EyeLike Flatten Floor Gather GatherElements GatherND
    GlobalMaxPool Greater GreaterOrEqual Hardmax Identity If IsInf IsNaN Less LessOrEqual Max MaxPool
    MaxUnpool Min Neg NonZero Not OneHot Or Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Round Scatter
    ScatterElements ScatterND Shape Sign Size Slice SpaceToDepth Split Squeeze TensorScatter ThresholdedRelu
    Tile TopK Transpose Trilu Unique Unsqueeze Where Xor"""
)
# WGSL allows its trigonometric functions an error of 2^-11, thousands of times float32's rounding.
# Resize loses as much in the fractions of large coordinates.
_COARSE = _names("Acos Asin Atan BlackmanWindow Cos DFT HammingWindow HannWindow Resize STFT Sin Tan")
# The error of these does not shrink with the result.
_ABSOLUTE = _COARSE | _names("Asinh Atanh Celu Elu Erf GRU LSTM RNN Selu Sinh Softplus Tanh")
# Their float results can jump at a small change of a float input, as can those of quantised ops.
_JUMPING = _names(
    """CropAndResize DeformConv GridSample MaxRoiPool Mod MoE Range Resize RoiAlign Shrink Tan Upsample"""
)
# These draw random numbers, name files, hold graphs, or leave their precision to the implementation.
_NEVER = _names(
    """Bernoulli BiasDropout BitmaskBiasDropout BitmaskDropout EPContext If Loop Multinomial QMoE RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Sampling Scan Snpe"""
)
_RECURRENT = _names("GRU LSTM RNN")
# The activations that take each parameter, and those for which onnxruntime's default cannot be relied on.
_ACTIVATION_PARAMETERS = {
    "activation_alpha": (
        _names("affine elu hardsigmoid leakyrelu scaledtanh thresholdedrelu"),
        _names("affine scaledtanh thresholdedrelu"),
    ),
    "activation_beta": (_names("affine hardsigmoid scaledtanh"), _names("scaledtanh")),
}
DOMAINS = {"ai.onnx": "", "com.microsoft": "com.microsoft"}


def is_exact(call: Call) -> bool:
    return (
        call.domain in DOMAINS and call.name in _EXACT and call.attrs.get("reduction") not in ("add", "mul")
    )


def is_coarse(call: Call) -> bool:
    return call.name in _COARSE


def has_absolute_error(call: Call) -> bool:
    return call.name in _ABSOLUTE


def may_jump(call: Call) -> bool:
    """Also true of any op that is not known. Integers beside floats stand for quantising or selecting."""
    return (
        call.domain not in DOMAINS
        or call.name in _JUMPING
        or any(tensor.dtype in ("int8", "uint8") for tensor in call.inputs.values())
        or not all(is_float(tensor.dtype) for tensor in call.outputs.values())
    )


def is_disputed(call: Call) -> bool:
    """Modes in which one engine alone is not to be believed, however large the case."""
    if call.name == "Resize" and call.attrs.get("mode", "nearest") == "nearest":
        before, after = (next(iter(side.values())).shape for side in (call.inputs, call.outputs))
        return any(old and new % old for old, new in zip(before, after, strict=False))
    if call.name == "Resize":
        # ONNX does not say how an interpolated integer is rounded.
        return not is_float(next(iter(call.outputs.values())).dtype)
    return call.name in ("AveragePool", "LpPool") and bool(call.attrs.get("ceil_mode"))


def needs_runtime(call: Call) -> bool:
    """ONNX's evaluator runs these calls as if their lengths, clipping or activations were not there."""
    return call.name in _RECURRENT and (
        any(call.attrs.get(name) for name in ("activations", "input_forget"))
        or call.attrs.get("clip") is not None
        or any(not is_float(tensor.dtype) for tensor in call.inputs.values())
    )


def check_precision(call: Call) -> None:
    if call.attrs.get("accuracy_level") not in (None, 0, 1):
        raise NoReference("this accuracy_level lets each kernel choose its own precision")


def _check_recurrent(call: Call) -> None:
    lists = [call.attrs.get(key) or [] for key in ("activations", *_ACTIVATION_PARAMETERS)]
    if not call.inputs or not all(isinstance(each, list) for each in lists):
        raise NoReference(f"{call.op_id} needs inputs, and lists for its activations and their parameters")
    if 0 in next(iter(call.inputs.values())).shape[:2]:
        raise NoReference("onnxruntime leaves the last state of an empty sequence unwritten")
    names = [str(name).casefold() for name in call.attrs.get("activations") or ()]
    if "softplus" in names:
        raise NoReference("onnxruntime's Softplus activation overflows where its result is finite")
    for key, (takers, unsafe) in _ACTIVATION_PARAMETERS.items():
        defaulted = [name for name in names if name in takers][len(call.attrs.get(key) or ()) :]
        if unsafe.intersection(defaulted):
            raise NoReference(f"onnxruntime's default {key} is not ONNX's")


def check_call(call: Call) -> None:
    """Refuses calls for which ONNX's engines give just one of several right answers, or must not run."""
    if call.domain not in DOMAINS or call.name in _NEVER:
        raise NoReference(f"no reference is known for {call.op_id}")
    if call.attrs.get("sorted") == 0 and call.name == "TopK" and call.attrs.get("k") != 1:
        raise NoReference("the order of an unsorted TopK is not defined")
    check_precision(call)
    if call.name in _RECURRENT:
        _check_recurrent(call)
    if call.domain != "ai.onnx":
        past = {t.shape for port, t in call.inputs.items() if call.input_names[port].startswith("past_key")}
        if past & {tensor.shape for tensor in call.outputs.values()}:
            raise NoReference("the unused part of a fixed-size key cache is not defined")


def check_inputs(call: Call, inputs: Arrays) -> None:
    """Refuses data for which ONNX leaves the result undefined."""
    arrays = [inputs[port] for port in call.input_names if port in inputs]
    target = next(iter(call.outputs.values())).dtype
    if call.name in ("Cast", "CastLike") and arrays[0].dtype.kind == "f" and "int" in target:
        low, high = integer_range(target)
        if not low - 1 < float(arrays[0].min()) <= float(arrays[0].max()) < high + 1:
            raise NoReference(f"a value lies outside {target}")
    elif call.name in ("Div", "Mod") and not is_float(target) and not arrays[1].all():
        raise NoReference("an integer is divided by zero")
    elif call.name == "BitShift" and arrays[1].max() >= 8 * arrays[0].itemsize:
        raise NoReference("a shift is as wide as its operand")
    elif call.name == "Dropout" and len(arrays) == 3 and arrays[1].any() and arrays[2].any():
        raise NoReference("training mode is random")


def writes_may_collide(call: Call) -> bool:
    scatters = call.name in ("Scatter", "ScatterElements", "ScatterND", "MaxUnpool")
    return scatters and call.attrs.get("reduction", "none") == "none"


def reversed_writes(call: Call, inputs: Arrays) -> Arrays:
    """The same scatter with its writes in the opposite order: if the result changes, two of them collide."""
    first, indices, *rest = (port for port in call.input_names if port in inputs)
    updates = first if call.name == "MaxUnpool" else rest[0]
    axes = {"ScatterND": tuple(range(inputs[indices].ndim - 1)), "MaxUnpool": None}
    axis = axes.get(call.name, call.attrs.get("axis", 0))
    return {**inputs, **{port: np.flip(inputs[port], axis).copy() for port in (indices, updates)}}
