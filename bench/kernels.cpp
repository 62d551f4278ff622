// Times the kernels of every format at Flash-Next's shapes, with cold caches. `share` is the rate at which a case reads
// its weights, over the rate at which the same memory was read by itself in this run. Flags are Google Benchmark's:
//
//   bench_kernels --benchmark_list_tests
//   bench_kernels --benchmark_filter=gpu/dense/Q6_K/tiles/10240x2560/tokens:4 --benchmark_out=kernels.json
#include <iostream>

#include "cpu_cases.hpp"
#include "encoder_cases.hpp"
#ifdef MORAINE_WITH_CUDA
#include "gpu_layers.hpp"
#include "gpu_products.hpp"
#endif

int main(int count, char** arguments) try {
  using namespace moraine::detail;
  benchmark::Initialize(&count, arguments);
#ifdef MORAINE_WITH_CUDA
  if (count == 3 && arguments[1] == std::string_view("--multiprocessors")) {
    bench::gpu_rig::multiprocessors = std::stoi(arguments[2]);
    count = 1;
  }
#endif
  if (benchmark::ReportUnrecognizedArguments(count, arguments)) return 2;
#ifdef MORAINE_WITH_CUDA
  if (cuda::device_count() > 0) {
    bench::add_gpu_products();
    bench::add_gpu_layers();
    bench::add_gpu_encoder_cases();
  }
#endif
  bench::add_cpu_cases();
  bench::add_cpu_encoder_cases();
  const bool any = benchmark::RunSpecifiedBenchmarks() > 0;
  benchmark::Shutdown();
  return any ? 0 : 2;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
