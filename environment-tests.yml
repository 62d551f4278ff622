# What `./run tests` needs on top of environment.yml and environment-cuda.yml.
name: moraine
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1.0
  - clang-22=22.1.0  # Has the built-in headers that clang-tidy reads.
  - compiler-rt22=22.1.0  # Has libFuzzer.
  - libcurand-dev=10.4.0  # Clang includes one of its headers in every CUDA source.
  - benchmark=1.9.5  # Google Benchmark.
  - python=3.12
  - jinja2=3.1.6
  - numpy=2.5
  - pytest=9.1
  - jsonschema=4.26.0
  - websockets=17.2
  - ruff=0.16.9
  - mypy=1.20.0
  - nodejs=26.10
  - eslint=10.1.0
  - typescript=5.9.3  # Checks the page's JSDoc types.
