// Reads weights from the file to where they were bound.
#pragma once

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/format/layout.hpp"
#include "moraine/model/weights.hpp"

namespace moraine::detail {

/// Turns bytes loaded into shares for the user.
class load_progress {
 public:
  load_progress(std::function<void(double)> report, std::uint64_t total) : report_(std::move(report)), total_(total) {}

  void operator()(std::uint64_t bytes) {
    done_ += bytes;
    if (report_ && done_ < total_) report_(static_cast<double>(done_) / total_);
  }

 private:
  std::function<void(double)> report_;
  std::uint64_t total_, done_ = 0;
};

inline std::vector<float> read_floats(const gguf::model& file, const gguf::tensor& tensor) {
  std::vector<std::byte> stored(tensor.bytes);
  std::vector<float> values(tensor.shape[0] * tensor.shape[1]);
  file.read(tensor, 0, stored);
  decode(tensor.format, stored.data(), values);
  return values;
}

/// Reads some rows of a matrix into `layout`, on all threads. With tiles, `count` is a multiple of their height.
inline void read_rows(const gguf::model& file, const gguf::tensor& tensor, layout_id layout, std::int64_t first,
                      std::int64_t count, std::byte* out, cpu::worker_pool& pool, row_part part = {}) {
  using tiles = layout::tiles;
  const auto& format = info_of(tensor.format);
  const std::int64_t columns = tensor.shape[0] / part.count, row = format.row_bytes(columns);
  const std::int64_t step = round_up<std::int64_t>(ceil_div<std::int64_t>(mib, row), tiles::height);
  pool.for_each(ceil_div(count, step), [&](int index) {
    const std::int64_t start = index * step, bytes = std::min(step, count - start) * row;
    const auto read = [&](std::span<std::byte> into) {
      const std::int64_t run = part.count == 1 ? bytes : row;
      for (std::int64_t done = 0; done < bytes; done += run)
        file.read(tensor, ((first + start) * row + done) * part.count + part.index * row, into.subspan(done, run));
    };
    if (layout == layout_id::rows) return read({out + start * row, static_cast<std::size_t>(bytes)});
    std::vector<std::byte> stored(bytes);
    read(stored);
    for (std::int64_t done = 0; done < bytes; done += tiles::height * row) {
      tiles::pack(&stored[done], columns / tiles::width, format.row_bytes(tiles::width), out + start * row + done);
    }
  });
}

/// Matrices go through `staging`, unless it is empty: then the backend's memory is the host's.
template <backend Backend>
void load_dense(Backend& backend, const gguf::model& file, const model_weights& weights, std::span<std::byte> staging,
                cpu::worker_pool& pool, load_progress& progress) {
  const auto put = [&](void* to, const auto& from) {
    backend.copy(to, from.data(), std::span(from).size_bytes());
    backend.wait();
  };
  for (const auto& each : weights.loads) {
    const auto& tensor = *each.tensor;
    const std::int64_t rows = each.rows, row = tensor.bytes / tensor.shape[1] / each.part.count;
    if (each.as_floats) {
      put(each.address, read_floats(file, tensor));
    } else if (staging.empty()) {
      read_rows(file, tensor, each.layout, each.first_row, rows, each.address, pool, each.part);
    } else {
      const std::int64_t step = std::ssize(staging) / row / layout::tiles::height * layout::tiles::height;
      for (std::int64_t first = 0; first < rows; first += step) {
        const std::int64_t count = std::min(step, rows - first);
        read_rows(file, tensor, each.layout, each.first_row + first, count, staging.data(), pool, each.part);
        put(each.address + first * row, staging.first(count * row));
      }
    }
    file.drop_cache(tensor);
    progress(rows * row);
  }
  const auto divisors = weights.rope_divisors ? read_floats(file, *weights.rope_divisors) : std::vector<float>{};
  for (const auto& rope : weights.ropes) put(rope.frequencies, rope_frequencies(rope.config, divisors));
}

}  // namespace moraine::detail
