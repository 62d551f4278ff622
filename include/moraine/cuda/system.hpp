// What the driver and the system say of a card, and a kernel that only reads. Defined in kernels/cuda.
#pragma once

#include <span>

#include "moraine/os/graphics.hpp"

namespace moraine::detail::cuda {

/// Such as 13000 for CUDA 13.0.
struct versions {
  int driver;  ///< The latest that it runs. 0 if there is none.
  int runtime;
};

versions installed_versions();

/// Nothing on Linux.
std::optional<os::adapter_memory> adapter_of(int device);

/// What is free now on the active device, and within its budget on Windows. That sinks as other programs grow, and
/// memory counts against it only once it has been touched.
std::uint64_t usable_bytes(int device);

/// Has the active device read memory so many times, and waits.
void read_through(std::span<const std::byte> memory, int passes);

}  // namespace moraine::detail::cuda
