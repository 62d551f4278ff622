// A libcudart.so.13 without a GPU, for behind the bridge. Copies are real and kernels do nothing. Like a card under
// Windows, it grants any amount of VRAM and pins any amount of RAM, but makes no allocation once too much is pinned.
//
// It writes what it has seen to the file that STAND_IN_REPORT names. STAND_IN_SHARED_MIB is how much may be pinned.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr std::uint64_t mib = 1 << 20, card_bytes = 12288 * mib, context_bytes = 300 * mib;

/// The GPU's address of RAM that was pinned afterwards has this bit too, and the CPU cannot use it.
constexpr std::uintptr_t gpu_side = std::uintptr_t{1} << 60;

using work = std::function<void()>;

template <class Number>
Number number_at(const char* bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

/// The programs for each architecture in a fatbin. Its other entries, such as PTX, are left out.
std::vector<std::string_view> programs_in(const char* fatbin) {
  std::vector<std::string_view> programs;
  const char* entry = fatbin + number_at<std::uint16_t>(fatbin + 6);
  for (const char* end = entry + number_at<std::uint64_t>(fatbin + 8); entry < end;) {
    const std::string_view contents(entry + number_at<std::uint32_t>(entry + 4), number_at<std::uint64_t>(entry + 8));
    if (contents.starts_with("\177ELF")) programs.push_back(contents);
    entry = contents.end();
  }
  return programs;
}

/// All streams are one, which keeps every order that events could ask for.
class card {
 public:
  static card& one() {
    static auto& only = *new card;
    return only;
  }

  std::mutex mutex;
  std::map<const void*, std::uint64_t> vram, pinned;
  std::map<const void*, bool> kernels;  ///< Whether each has code.
  std::vector<work>* captured = nullptr;

  static std::uint64_t sum(const std::map<const void*, std::uint64_t>& blocks) {
    std::uint64_t bytes = 0;
    for (const auto& [address, size] : blocks) bytes += size;
    return bytes;
  }

  void report(std::string_view what, const auto& value) {
    if (report_.is_open()) report_ << what << ' ' << value << std::endl;
  }

  cudaError_t queue(work next) {
    const std::scoped_lock lock(mutex);
    captured ? captured->push_back(std::move(next)) : waiting_.push_back(std::move(next));
    changed_.notify_all();
    return cudaSuccess;
  }

  cudaError_t query() {
    const std::scoped_lock lock(mutex);
    return waiting_.empty() ? cudaSuccess : cudaErrorNotReady;
  }

  cudaError_t finish() {
    std::unique_lock lock(mutex);
    changed_.wait(lock, [this] { return waiting_.empty(); });
    return cudaSuccess;
  }

  cudaError_t allocate(void** address, std::uint64_t bytes, std::map<const void*, std::uint64_t>& among) {
    const char* limit = std::getenv("STAND_IN_SHARED_MIB");
    const std::scoped_lock lock(mutex);
    if (limit && sum(pinned) > std::strtoull(limit, nullptr, 10) * mib) return cudaErrorMemoryAllocation;
    *address = ::mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return note(*address, bytes, among);
  }

  cudaError_t note(const void* address, std::uint64_t bytes, std::map<const void*, std::uint64_t>& among) {
    among[address] = bytes;
    report(&among == &vram ? "vram" : "pinned", sum(among) + (&among == &vram ? context_bytes : 0));
    return cudaSuccess;
  }

  cudaError_t forget(void* address, std::map<const void*, std::uint64_t>& among, bool unmap) {
    finish();
    const std::scoped_lock lock(mutex);
    if (const auto block = among.extract(address); block && unmap) ::munmap(address, block.mapped() + 1);
    return cudaSuccess;
  }

 private:
  card() {
    if (const char* path = std::getenv("STAND_IN_REPORT")) report_.open(path, std::ios::app);
    std::thread([this] {
      for (std::unique_lock lock(mutex);; changed_.notify_all()) {
        changed_.wait(lock, [this] { return !waiting_.empty(); });
        const work& first = waiting_.front();
        lock.unlock();
        first();
        lock.lock();
        waiting_.pop_front();
      }
    }).detach();
  }

  std::ofstream report_;
  std::condition_variable changed_;
  std::deque<work> waiting_;
};

card& gpu = card::one();

template <class Pointer>
Pointer on_cpu_side(Pointer address) {
  return std::bit_cast<Pointer>(reinterpret_cast<std::uintptr_t>(address) & ~gpu_side);
}

bool lies_in(const std::map<const void*, std::uint64_t>& blocks, const void* address) {
  const auto after = blocks.upper_bound(address);
  return after != blocks.begin() &&
         address < static_cast<const char*>(std::prev(after)->first) + std::prev(after)->second;
}

/// Notes whether each of a fatbin's programs has a section or a symbol of that name.
bool look_up(void** fatbin, const char* kind, const std::string& prefix, const char* name) {
  const auto programs = programs_in(reinterpret_cast<const char*>(fatbin));
  const std::string wanted = prefix + name + '\0';
  const auto has = [&](std::string_view all) { return ::memmem(all.data(), all.size(), wanted.data(), wanted.size()); };
  const bool found = !programs.empty() && std::ranges::all_of(programs, has);
  gpu.report(found ? kind : "missing", name);
  return found;
}

template <class Handle>
cudaError_t make_handle(Handle* made) {
  *made = reinterpret_cast<Handle>(new char);
  return cudaSuccess;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void** wrapper) { return static_cast<void**>(wrapper[1]); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void** fatbin, const void* stub, char*, const char* name) {
  gpu.kernels[stub] = look_up(fatbin, "kernel", ".text.", name);
}
void __cudaRegisterVar(void** fatbin, char*, char*, const char* name) { look_up(fatbin, "variable", {'\0'}, name); }

const char* cudaGetErrorString(cudaError_t) { return nullptr; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceReset() { return gpu.finish(); }
cudaError_t cudaDeviceSynchronize() { return gpu.finish(); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  static const std::map<cudaDeviceAttr, int> known{
      {cudaDevAttrMultiProcessorCount, 28},   {cudaDevAttrComputeCapabilityMajor, 8},
      {cudaDevAttrComputeCapabilityMinor, 6}, {cudaDevAttrMemoryClockRate, 7'500'000},
      {cudaDevAttrGlobalMemoryBusWidth, 192}, {cudaDevAttrL2CacheSize, 3 << 20}};
  *value = known.contains(which) ? known.at(which) : 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::strcpy(properties->name, "stand-in");
  properties->totalGlobalMem = card_bytes;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* compiled, const void* kernel) {
  *compiled = {};
  compiled->ptxVersion = 86;
  return gpu.kernels[kernel] ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* kernel, void**) {
  return gpu.kernels[kernel] ? gpu.queue([] {}) : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::scoped_lock lock(gpu.mutex);
  *total = card_bytes;
  *free = card_bytes - std::min(card_bytes, context_bytes + card::sum(gpu.vram));
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** address, size_t bytes) { return gpu.allocate(address, bytes, gpu.vram); }
cudaError_t cudaFree(void* address) { return gpu.forget(address, gpu.vram, true); }
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) { return gpu.allocate(address, bytes, gpu.pinned); }
cudaError_t cudaFreeHost(void* address) { return gpu.forget(address, gpu.pinned, true); }
cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned) {
  const std::scoped_lock lock(gpu.mutex);
  return gpu.note(address, bytes, gpu.pinned);
}
cudaError_t cudaHostUnregister(void* address) { return gpu.forget(address, gpu.pinned, false); }
cudaError_t cudaHostGetDevicePointer(void** found, void* address, unsigned) {
  *found = std::bit_cast<void*>(reinterpret_cast<std::uintptr_t>(address) | gpu_side);
  return cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* memory, const void* address) {
  const std::scoped_lock lock(gpu.mutex);
  const bool is_pinned = lies_in(gpu.pinned, on_cpu_side(address));
  memory->type = lies_in(gpu.vram, address) ? cudaMemoryTypeDevice
                 : is_pinned                ? cudaMemoryTypeHost
                                            : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  gpu.queue([=] { std::memmove(on_cpu_side(to), on_cpu_side(from), bytes); });
  cudaPointerAttributes target{}, source{};
  cudaPointerGetAttributes(&target, to), cudaPointerGetAttributes(&source, from);
  const bool pageable = target.type == cudaMemoryTypeUnregistered || source.type == cudaMemoryTypeUnregistered;
  return pageable ? gpu.finish() : cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  return gpu.queue([=] { std::memset(on_cpu_side(to), value, bytes); });
}
cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* argument) {
  return gpu.queue([=] { function(argument); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return make_handle(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t) { return gpu.query(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make_handle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return gpu.query(); }

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  return gpu.captured = new std::vector<work>, cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = gpu.captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone, cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  return *graph = reinterpret_cast<cudaGraph_t>(std::exchange(gpu.captured, nullptr)), cudaSuccess;
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return *ready = reinterpret_cast<cudaGraphExec_t>(graph), cudaSuccess;
}
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t) {
  return gpu.queue([=] {
    for (const work& each : *reinterpret_cast<const std::vector<work>*>(ready)) each();
  });
}

}  // extern "C"
