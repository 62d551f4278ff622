// Ways to make the first GPU let a runner down.
#pragma once

#include <cstdint>
#include <memory>

namespace moraine::test {

/// Holds all free VRAM but `left` bytes while the pointer lasts. Null if it could not.
std::shared_ptr<void> take_vram(std::uint64_t left);

/// Runs a kernel that traps, and says whether the driver reported it.
bool trap_the_gpu();

}  // namespace moraine::test
