# Benchmarks are built with the tests.
find_package(benchmark CONFIG REQUIRED)

add_executable(bench_hit_rates hit_rates.cpp)
target_link_libraries(bench_hit_rates PRIVATE moraine_engine)

add_executable(bench_samplers samplers.cpp)
target_link_libraries(bench_samplers PRIVATE moraine_engine benchmark::benchmark)

add_executable(machine_limits machine_limits.cpp)
target_link_libraries(machine_limits PRIVATE moraine_cpu moraine_cuda)

add_executable(bench_kernels kernels.cpp)
target_link_libraries(bench_kernels PRIVATE moraine_cpu moraine_cuda benchmark::benchmark)

if(MORAINE_CUDA)
  # CUPTI comes with a full CUDA toolkit, or from requirements-tests.txt.
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  set(wheel ${Python3_SITELIB}/nvidia/cu13)
  find_path(cupti_headers cupti.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${wheel}/include)
  find_library(cupti_library libcupti.so.13 HINTS ${CUDAToolkit_LIBRARY_DIR} ${wheel}/lib)
  if(cupti_headers AND cupti_library)
    add_library(timeline_recorder MODULE timeline_recorder.cpp)
    target_include_directories(timeline_recorder SYSTEM PRIVATE ${cupti_headers} ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(timeline_recorder PRIVATE Boost::headers ${cupti_library})
  endif()
endif()

set(positive "[1-9]\\.[0-9]+e")
add_test(NAME bench_kernels COMMAND bench_kernels --benchmark_format=json
         "--benchmark_filter=cpu/(dense/Q6_K/.*/10240x2560/tokens:4|experts/IQ2_XS.Q2_0/.*/experts:3)/")
set_tests_properties(bench_kernels PROPERTIES
                     PASS_REGULAR_EXPRESSION "cpu/dense/.*\"share\": ${positive}.*cpu/experts/.*\"share\": ${positive}")
add_test(NAME machine_limits COMMAND machine_limits)
set_tests_properties(machine_limits PROPERTIES PASS_REGULAR_EXPRESSION "^{.*\"ram_gb_s\": [1-9].*}")
