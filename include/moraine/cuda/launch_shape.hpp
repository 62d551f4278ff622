// Grids and the limits on them, in plain C++.
#pragma once

#include <algorithm>
#include <array>

#include "moraine/core/backend.hpp"

struct CUstream_st;

namespace moraine::detail::cuda {

inline constexpr int warp_size = 32;

constexpr int shared_limit(int architecture) { return (architecture < 80 ? 64 : 99) << 10; }

/// Of a whole multiprocessor. Each block takes 1 KiB more than it asks for.
constexpr int shared_room(int architecture) {
  return (architecture < 80                           ? 65
          : architecture == 80                        ? 164
          : architecture == 90 || architecture == 100 ? 228
                                                      : 100)
         << 10;
}

/// The blocks of one kernel that a card holds at once, if registers allow each multiprocessor `most`.
constexpr int resident_blocks(target gpu, int most, int shared_bytes) {
  return gpu.multiprocessors * std::clamp(shared_room(gpu.architecture) / (shared_bytes + 1024), 1, most);
}

struct launch_shape {
  std::int64_t x = 1, y = 1;
  int threads = 256;
  int shared_bytes = 0;  ///< Dynamic shared memory.

  constexpr bool fits(target gpu) const {
    return x <= 0x7fffffff && y <= 0xffff && threads <= 1024 && shared_bytes <= shared_limit(gpu.architecture);
  }
};

/// The launches of one operation, in order.
struct launches {
  std::array<launch_shape, 3> shapes;
  int count;

  constexpr launches(launch_shape only) : shapes{only}, count(1) {}
  constexpr launches(launch_shape first, launch_shape second) : shapes{first, second}, count(2) {}
  constexpr launches(launch_shape first, launch_shape second, launch_shape third)
      : shapes{first, second, third}, count(3) {}

  constexpr const launch_shape* begin() const { return shapes.data(); }
  constexpr const launch_shape* end() const { return shapes.data() + count; }
  constexpr const launch_shape& operator[](int index) const { return shapes[index]; }
};

/// One thread for each four values of (rows, columns).
constexpr launch_shape by_fours(std::int64_t rows, int columns) {
  return {ceil_div<std::int64_t>(rows * columns / 4, 256)};
}

/// One warp for each item.
constexpr launch_shape by_warps(std::int64_t items, int warps = 4) {
  return {ceil_div<std::int64_t>(items, warps), 1, warps * warp_size};
}

/// One block for each vector, with a thread for each four values while they last.
constexpr launch_shape by_vectors(std::int64_t vectors, int width) {
  return {vectors, 1, std::min(1024, round_up(width / 4, warp_size))};
}

/// Only rows that start a run do anything.
constexpr int possible_runs(const batch_view& batch) { return batch.one_run ? 1 : batch.rows; }

/// Where kernels go.
struct queue {
  CUstream_st* stream;
  bool overlaps;          ///< A kernel may start before those that it follows have ended. See ptx/order.cuh.
  int urgent_blocks = 0;  ///< A kernel with no more goes before all others.
};

}  // namespace moraine::detail::cuda
