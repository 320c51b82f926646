"""Independent results of an op: NumPy functions, plug-ins, and ONNX's two engines."""

from wgfarm_kernels.references.call import Call, NoReference, TensorType

__all__ = ["Call", "NoReference", "TensorType"]
