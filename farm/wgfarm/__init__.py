"""Test and tune WebGPU kernel packages on a farm of unlike GPUs."""
