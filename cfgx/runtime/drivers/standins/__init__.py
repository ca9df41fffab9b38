"""Everything that stands in for a GPU, one module a framework. Never imported on CUDA."""
