"""The parts of the planner. `wgfarm_kernels.planner` is the way in."""
