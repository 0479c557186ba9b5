"""The CUDA backend: operators, PTX, C++ generation, NVRTC and launching."""

BackendConfig = dict  # the reference's compiler options, which are accepted and not used
