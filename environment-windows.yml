# What builds for Windows, on top of environment.yml. It goes to .env-windows/tools.
name: moraine-windows
channels:
  - conda-forge
dependencies:
  - clang-22=22.1.0  # Reads CUDA sources, which MinGW's GCC cannot. It is tried with CUDA 13.0 only.
  - lld=22.1.0
  - gxx_impl_win-64=14.3.0  # For its C++ library and MinGW.
  - binutils_impl_win-64=2.45.1
