"""The smoke matrix and the measurements, on a machine that has a GPU and no network. See docs/gpu.md."""
