"""The `webgpu-kernels` package format: load, select, plan, check and edit. No GPU, no Ray."""
