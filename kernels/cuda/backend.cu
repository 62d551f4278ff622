// The GPU backend's memory, streams and graphs.
#include "moraine/cuda/backend.hpp"

#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "moraine/cuda/confinement.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/ptx/order.cuh"
#include "moraine/os/graphics.hpp"

namespace moraine::detail::cuda {

/// Later kernels may read these words before they wait, so it admits none until they are out.
MORAINE_KERNEL void copy_kernel(std::uint32_t* to, const std::uint32_t* from, int count) {
  ptx::await_earlier<false>();
  if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < count) to[i] = __ldcv(from + i);
  __threadfence();
}

namespace {

/// No wait covers more than one layer of a span, which takes seconds on the slowest card.
constexpr std::chrono::seconds deadline(120);

/// Nothing tells what a process's context takes. The card's used memory is an upper bound, and so is this: an H100,
/// whose 132 multiprocessors make its context larger than any GeForce's, needs 530 MiB.
constexpr std::uint64_t largest_context = 530 * mib;

/// Copies in a graph go up to this size through a kernel, since each change of engine costs microseconds.
constexpr std::size_t short_copy_bytes = 512 << 10;

/// Above the main stream's.
constexpr int urgent_priority = -2;

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "describing itself");
  return value;
}

/// The memory clock is in kHz, with two transfers a cycle, and the bus is in bits.
double memory_rate(int device) {
  return 250.0 * attribute(cudaDevAttrMemoryClockRate, device) * attribute(cudaDevAttrGlobalMemoryBusWidth, device);
}

/// Loads every kernel now, since loading one at its first launch would take memory that the plan has given away.
target prepare(int device) {
  int count = 0;
  if (const auto status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw unsupported(message("no GPU can be used (", words_for(status), "); try --device cpu"));
  }
  if (device < 0 || device >= count)
    throw unsupported(message("--device ", device, ": this machine has ", count, " GPUs"));
  check(cudaSetDevice(device), "starting");
  target processor{0, attribute(cudaDevAttrMultiProcessorCount, device)};
  for (const void* kernel : all_kernels()) {
    cudaFuncAttributes compiled{};
    const auto status = cudaFuncGetAttributes(&compiled, kernel);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
      throw unsupported(message("this build has no code for the GPU's architecture, sm_",
                                attribute(cudaDevAttrComputeCapabilityMajor, device),
                                attribute(cudaDevAttrComputeCapabilityMinor, device),
                                "; rebuild, or use --device cpu"));
    }
    check(status, "loading kernels");
    processor.architecture = compiled.ptxVersion;
    const int dynamic = shared_limit(processor.architecture) - static_cast<int>(compiled.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic), "loading kernels");
  }
  return processor;
}

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return {event, cudaEventDestroy};
}

/// Empty unless `wanted` leaves some of the processor unused. Otherwise the processor shrinks to it.
std::optional<confinement> confine(int device, int wanted, target& processor) {
  if (wanted == 0 || wanted >= processor.multiprocessors) return std::nullopt;
  std::optional<confinement> part(std::in_place, device, wanted);
  processor.multiprocessors = part->multiprocessors();
  return part;
}

std::shared_ptr<CUstream_st> make_stream(const std::optional<confinement>& part, int priority = 0) {
  if (part) return part->make_stream(priority);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "making a stream");
  return {stream, cudaStreamDestroy};
}

}  // namespace

void start_kernel(const void* kernel, const launch_shape& shape, queue to, void** arguments) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (to.overlaps)
    attributes.at(count++) = {
        cudaLaunchAttributeProgrammaticStreamSerialization, {}, {.programmaticStreamSerializationAllowed = 1}};
  if (shape.x * shape.y <= to.urgent_blocks)
    attributes.at(count++) = {cudaLaunchAttributePriority, {}, {.priority = urgent_priority}};
  const cudaLaunchConfig_t config{dim3(shape.x, shape.y),
                                  dim3(shape.threads),
                                  static_cast<std::size_t>(shape.shared_bytes),
                                  to.stream,
                                  attributes.data(),
                                  count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

device_survey survey(int device, int multiprocessors) {
  target processor = prepare(device);
  const auto part = confine(device, multiprocessors, processor);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describing itself");
  const std::uint64_t free = backend::free_bytes(), total = properties.totalGlobalMem;
  return {properties.name,
          processor,
          free,
          std::min<std::uint64_t>(total - free, largest_context),
          attribute(cudaDevAttrKernelExecTimeout, device) != 0,
          memory_rate(device)};
}

// Only the context knows the kernels' attributes, and `prepare` sets them anew. A device with no room for a context
// has none to end.
void release(int device) {
  if (cudaSetDevice(device) == cudaSuccess) {
    cudaDeviceReset();
  } else {
    cudaGetLastError();
  }
}

backend::backend(int device, int multiprocessors, int plain_tokens) : device_(device), processor_(prepare(device)) {
  processor_.plain_tokens = plain_tokens;
  const auto part = confine(device, multiprocessors, processor_);
  cache_bytes_ = attribute(cudaDevAttrL2CacheSize, device);
  warming_bytes_ = warming_bytes(processor_, cache_bytes_, memory_rate(device));
  uploads_ = {make_stream(part, -1), make_event()};
  for (auto& each : lanes_) each = {make_stream(part, &each == lanes_.data() ? -1 : 0), make_event()};
  for (auto& each : staging_read_) each = make_event();
}

std::shared_ptr<std::byte> backend::allocate(std::uint64_t bytes) {
  void* memory = nullptr;
  cuda::check(cudaMalloc(&memory, std::max<std::uint64_t>(bytes, 1)),
              message("allocating ", bytes / mib, " MiB").c_str());
  return {static_cast<std::byte*>(memory), cudaFree};
}

std::uint64_t backend::free_bytes() {
  std::size_t free = 0, total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "measuring its memory");
  return free;
}

std::shared_ptr<std::byte> backend::allocate_mapped(std::uint64_t bytes) {
  void* memory = nullptr;
  cuda::check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped),
              message("pinning ", bytes / mib, " MiB of RAM").c_str());
  std::memset(memory, 0, bytes);
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

std::shared_ptr<std::byte> backend::map(std::span<std::byte> memory) {
  if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterMapped) != cudaSuccess) {
    cudaGetLastError();
    return {};
  }
  const std::shared_ptr<void> pinned(memory.data(), cudaHostUnregister);
  void* address = nullptr;
  cuda::check(cudaHostGetDevicePointer(&address, memory.data(), 0), "mapping RAM");
  return {pinned, static_cast<std::byte*>(address)};
}

void backend::copy(void* to, const void* from, std::size_t bytes) {
  const auto skew = (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from) | bytes) % 4;
  if (capturing_ && bytes <= short_copy_bytes && skew == 0) {
    const auto words = static_cast<int>(bytes / 4);
    return cuda::launch<copy_kernel>({ceil_div(words, 256)}, kernels(), static_cast<std::uint32_t*>(to),
                                     static_cast<const std::uint32_t*>(from), words);
  }
  if (bytes > 0) cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copying");
}

void backend::zero(void* to, std::size_t bytes) {
  if (bytes > 0) cuda::check(cudaMemsetAsync(to, 0, bytes, stream()), "clearing memory");
}

void backend::check(std::chrono::steady_clock::time_point began) {
  if (const auto status = cudaStreamQuery(stream()); status != cudaErrorNotReady) cuda::check(status, "computing");
  if (std::chrono::steady_clock::now() - began > deadline) {
    throw device_lost(message("the GPU has not answered for ", deadline.count(), " s"));
  }
}

void backend::activate() const { cuda::check(cudaSetDevice(device_), "starting"); }

// A fault stays, and a later call reports it.
void backend::flush(CUstream_st* queued) const {
  if (os::delays_gpu_work() && !capturing_) cudaStreamQuery(queued);
}

void backend::wait() {
  const auto began = std::chrono::steady_clock::now();
  while (cudaStreamQuery(stream()) != cudaSuccess) {
    check(began);
    std::this_thread::yield();
  }
}

void backend::await_staged(int buffer) {
  const auto began = std::chrono::steady_clock::now();
  while (cudaEventQuery(staging_read_[buffer].get()) != cudaSuccess) {
    check(began);
    std::this_thread::yield();
  }
}

void backend::drain() noexcept {
  cudaSetDevice(device_);
  cudaDeviceSynchronize();
}

void backend::follow(const lane& later, const lane& earlier) {
  cuda::check(cudaEventRecord(earlier.mark.get(), earlier.stream.get()), "ordering streams");
  cuda::check(cudaStreamWaitEvent(later.stream.get(), earlier.mark.get(), 0), "ordering streams");
}

int backend::fork(int count) {
  for (int i = 0; i < count; ++i) follow(lanes_.at(taken_ + i), lanes_[current_]);
  return std::exchange(taken_, taken_ + count);
}

void backend::join(int first, int count) {
  for (int i = 0; i < count; ++i) follow(lanes_[current_], lanes_[first + i]);
}

void backend::queue_uploads(std::span<const transfer> transfers) const {
  for (const auto& each : transfers) {
    cuda::check(cudaMemcpyAsync(each.to, each.from, each.bytes, cudaMemcpyHostToDevice, uploads_.stream.get()),
                "uploading experts");
  }
  flush(uploads_.stream.get());
}

void backend::upload(std::span<const transfer> transfers) {
  follow(uploads_, lanes_[current_]);
  queue_uploads(transfers);
}

void backend::begin_staged(int buffer, std::span<const transfer> transfers) {
  cuda::check(cudaStreamWaitEvent(uploads_.stream.get(), staging_read_[buffer].get(), 0), "ordering streams");
  queue_uploads(transfers);
  await_uploads();
}

void backend::end_staged(int buffer) {
  cuda::check(cudaEventRecord(staging_read_[buffer].get(), stream()), "ordering streams");
  flush();
}

graph backend::capture(const std::function<void()>& work) {
  cuda::check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "recording a graph");
  capturing_ = true;
  const auto finish = [&] {
    capturing_ = false;
    cudaGraph_t recorded = nullptr;
    const auto status = cudaStreamEndCapture(stream(), &recorded);
    return std::pair{status, std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>(recorded, cudaGraphDestroy)};
  };
  try {
    work();
  } catch (...) {
    finish();
    throw;
  }
  const auto [status, recorded] = finish();
  cuda::check(status, "recording a graph");
  // Without the streams' priorities, a fetch queues behind the hits: 124 tokens a second against 134 on the desktop.
  cudaGraphExec_t ready = nullptr;
  cuda::check(cudaGraphInstantiate(&ready, recorded.get(), cudaGraphInstantiateFlagUseNodePriority),
              "preparing a graph");
  graph owned(ready, cudaGraphExecDestroy);
  cuda::check(cudaGraphUpload(ready, stream()), "preparing a graph");
  return owned;
}

void backend::launch(const graph& recorded) {
  cuda::check(cudaGraphLaunch(recorded.get(), stream()), "launching a graph");
  flush();
}

}  // namespace moraine::detail::cuda
