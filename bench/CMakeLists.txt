# Benchmarks are built with the tests.
add_executable(bench_hit_rates hit_rates.cpp)
target_link_libraries(bench_hit_rates PRIVATE moraine_engine)

if(MORAINE_CUDA)
  add_executable(bench_products products.cpp)
  target_link_libraries(bench_products PRIVATE moraine_cuda)
  add_executable(machine_limits machine_limits.cu)
  target_compile_options(machine_limits PRIVATE -Xcompiler=-mavx2)
  target_link_libraries(machine_limits PRIVATE Threads::Threads)
endif()
