# The libraries of the program for Windows, for the platform win-64. They go to .env-windows/libraries.
name: moraine-windows-libraries
channels:
  - conda-forge
dependencies:
  - pcre2=10.47
  - libjpeg-turbo=3.2.0
  - libpng=1.6.58
  - libwebp-base=1.6.0
  - libcurl=8.21
  - openssl=3.6
  - vc14_runtime=14.51
