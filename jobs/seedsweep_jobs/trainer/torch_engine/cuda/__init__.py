"""Makes training fast on an NVIDIA GPU, with CUDA graphs and the weight layout of cuDNN."""
