# What the CUDA backend needs on top of environment.yml.
name: moraine
channels:
  - conda-forge
dependencies:
  - cuda-version=13.0
  - cuda-nvcc=13.0.88
  - cuda-cudart-dev=13.0.96
  - cuda-cudart-static=13.0.96
