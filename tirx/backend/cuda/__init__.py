"""The CUDA backend: operators, PTX, C++ generation, NVRTC and launching."""
