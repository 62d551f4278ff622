#pragma once

#include "moraine/cuda/launch_shape.hpp"
#include "moraine/cuda/runtime.cuh"

namespace moraine::detail::cuda {

void start_kernel(const void* kernel, const launch_shape& shape, queue to, void** arguments);

/// The arguments must have the very types of the kernel's parameters.
template <auto Kernel, class... Args>
  requires std::same_as<decltype(Kernel), void (*)(Args...)>
void launch(const launch_shape& shape, queue to, Args... args) {
  if (!enlisted<Kernel> || shape.x == 0 || shape.y == 0) return;
  std::array<void*, sizeof...(Args)> arguments{static_cast<void*>(&args)...};
  start_kernel(reinterpret_cast<const void*>(Kernel), shape, to, arguments.data());
}

}  // namespace moraine::detail::cuda
