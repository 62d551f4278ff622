// A library that the CUDA driver loads into a program, as timeline.py asks it to. It writes a line for each kernel and
// copy to timeline.tsv: the start and end in nanoseconds of the steady clock, the stream, the size and the name.
#include <cupti.h>

#include <boost/core/demangle.hpp>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

namespace {

/// Records are only kept until the program ends, since writing them would slow it.
struct recording {
  static constexpr std::size_t buffer_bytes = 8 << 20;

  std::mutex mutex;
  std::vector<std::span<std::uint8_t>> buffers;
} recorded;

void give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = new std::uint8_t[recording::buffer_bytes];
  *bytes = recording::buffer_bytes;
  *most_records = 0;
}

void take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*bytes*/,
                 std::size_t filled) {
  const std::scoped_lock lock(recorded.mutex);
  recorded.buffers.emplace_back(buffer, filled);
}

std::uint64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void write_timeline() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(recorded.mutex);
  std::ofstream out("timeline.tsv");
  std::unordered_map<const char*, std::string> names;
  for (const auto buffer : recorded.buffers) {
    CUpti_Activity* record = nullptr;
    while (cuptiActivityGetNextRecord(buffer.data(), buffer.size(), &record) == CUPTI_SUCCESS) {
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        const auto& copy = *reinterpret_cast<CUpti_ActivityMemcpy6*>(record);
        out << copy.start << '\t' << copy.end << '\t' << copy.streamId << '\t' << copy.bytes << "\tcopy\n";
      } else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel10*>(record);
        std::string& name = names[kernel.name];
        if (name.empty()) name = boost::core::demangle(kernel.name);
        out << kernel.start << '\t' << kernel.end << '\t' << kernel.streamId << '\t' << kernel.gridX << 'x'
            << kernel.gridY << '\t' << name << '\n';
      }
    }
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  return cuptiActivityRegisterTimestampCallback(now) == CUPTI_SUCCESS &&
         cuptiActivityRegisterCallbacks(give_buffer, take_buffer) == CUPTI_SUCCESS &&
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) == CUPTI_SUCCESS && std::atexit(write_timeline) == 0;
}
