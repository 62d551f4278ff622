# The toolchain and libraries of a build without CUDA. environment-cuda.yml adds the rest.
name: moraine
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=14.4
  - cmake
  - ninja
  - ccache
  - libboost-devel=1.91
  - pcre2=10.47
  - libutf8proc=2.11
  - libhwloc=2.15
  - cli11=2.7
  - spdlog=1.17
  - pkg-config
