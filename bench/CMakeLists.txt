# Benchmarks are built with the tests.
