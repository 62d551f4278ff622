# The toolchain and libraries of a build without CUDA. environment-cuda.yml and environment-tests.yml add to it.
name: moraine
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - pkg-config=0.29.2
  - libboost-devel=1.91.0
  - pcre2=10.47
  - libutf8proc=2.11.3
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libwebp-base=1.6.0
  - libhwloc=2.15.0
  - liburing=2.14
  - cli11=2.7.2
  - spdlog=1.17.0
  - libedit=3.1
  - katex=0.16.9  # Is built into the page, to draw formulas.
  - libcurl=8.23
  - openssl=3.6
  - pip=26.2  # Fetches what only PyPI has.
  - python=3.12  # Gathers the shared libraries and licences of an installation.
