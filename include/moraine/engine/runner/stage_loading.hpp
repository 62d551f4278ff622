// Reads weights from the file to where they were bound.
#pragma once

#include "moraine/core/twelve_bits.hpp"
#include "moraine/cpu/worker_pool.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/format/layout.hpp"
#include "moraine/memory/expert_tiers.hpp"
#include "moraine/plan/sizing.hpp"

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

/// It goes through `staging`, unless that is empty: then the backend's memory is the host's.
template <backend Backend>
void load_matrix(Backend& backend, const gguf::model& file, const tensor_load& what, std::span<std::byte> staging,
                 cpu::worker_pool& pool) {
  const auto& tensor = *what.tensor;
  const std::int64_t rows = what.rows, row = tensor.bytes / tensor.shape[1] / what.part.count;
  if (staging.empty()) return read_rows(file, tensor, what.layout, what.first_row, rows, what.address, pool, what.part);
  const std::int64_t step = std::ssize(staging) / row / layout::tiles::height * layout::tiles::height;
  for (std::int64_t first = 0; first < rows; first += step) {
    const std::int64_t count = std::min(step, rows - first);
    read_rows(file, tensor, what.layout, what.first_row + first, count, staging.data(), pool, what.part);
    backend.copy(what.address + first * row, staging.data(), count * row);
    backend.wait();
  }
}

inline std::vector<std::byte> read_in_twelve_bits(const gguf::model& file, const tensor_load& what,
                                                  cpu::worker_pool& pool) {
  const auto columns = static_cast<int>(what.tensor->shape[0]);
  std::vector<std::uint16_t> weights(at(what.rows, columns));
  read_rows(file, *what.tensor, layout_id::rows, what.first_row, what.rows,
            reinterpret_cast<std::byte*>(weights.data()), pool);
  return twelve_bits::pack(weights, columns, [&](int count, const auto& body) { pool.for_each(count, body); });
}

/// `staging` is as for `load_matrix`.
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
    } else if (each.layout == layout_id::twelve_bits) {
      put(each.address, read_in_twelve_bits(file, each, pool));
    } else {
      load_matrix(backend, file, each, staging, pool);
    }
    file.drop_cache(tensor);
    progress(rows * row);
  }
  const auto divisors = weights.rope_divisors ? read_floats(file, *weights.rope_divisors) : std::vector<float>{};
  for (const auto& rope : weights.ropes) put(rope.frequencies, rope_frequencies(rope.config, divisors));
  for (const auto& each : weights.rotations) put(each.address, *each.values);
}

/// The pinned RAM through which a stage's weights go to a GPU.
inline std::uint64_t loading_room(const bound_model& model) {
  const auto& weights = model.weights;
  const std::uint64_t all = model.dense_bytes + slot_bytes(weights.experts, model.shape.config.all_experts());
  std::uint64_t most = std::max(std::min(loading_bytes, all), largest_expert(weights.experts));
  for (const auto& each : weights.loads) {
    most = std::max<std::uint64_t>(most, each.tensor->bytes / each.tensor->shape[1] * layout::tiles::height);
  }
  return most;
}

/// Fills the slots of VRAM and RAM. What only VRAM gets goes through `staging`. Copies may still be under way.
template <backend Backend>
void load_experts(Backend& gpu, const gguf::model& file, expert_tiers& tiers, int experts, std::span<std::byte> staging,
                  cpu::worker_pool& pool, load_progress& progress) {
  const auto arrivals = tiers.vram().fill([](int /*expert*/) { return true; });
  tiers.load_ram(pool, std::ref(progress));
  for (int l = 0; l < std::ssize(tiers.layers()) && !tiers.ram().has_room_for_all(); ++l) {
    const auto& layer = tiers.layers()[l];
    const auto own = std::ranges::equal_range(arrivals, l, {}, [&](const auto& each) { return each.expert / experts; });
    const int all = static_cast<int>(own.size()), step = static_cast<int>(staging.size() / layer.bytes);
    for (int first = 0; first < all; first += step) {
      const int count = std::min(step, all - first);
      pool.for_each(count,
                    [&](int i) { layer.read(file, own[first + i].expert % experts, &staging[i * layer.bytes]); });
      for (int i = 0; i < count; ++i) gpu.copy(own[first + i].slot, &staging[i * layer.bytes], layer.bytes);
      gpu.wait();
    }
    layer.forget_file_copy(file);
    progress(all * layer.bytes);
  }
  for (const auto& each : arrivals) {
    if (const auto* copy = tiers.ram().find(each.expert)) gpu.copy(each.slot, copy, tiers.size_of(each.expert));
  }
}

}  // namespace moraine::detail
