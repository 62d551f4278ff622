#include "moraine/cpu/backend.hpp"

#include <new>

#include "moraine/core/error.hpp"
#include "moraine/cpu/kernel_table.hpp"

namespace moraine::detail::cpu {
namespace {

const kernel_table& kernels_for(instruction_set set) {
  if (!supported(set)) throw unsupported(message("this CPU does not have ", name_of(set)));
  const kernel_table* const tables[] = {&portable_kernels, &avx2_kernels, &avx_vnni_kernels, &avx512_vnni_kernels};
  return *tables[static_cast<int>(set)];
}

}  // namespace

product_kernel kernel_table::product_of(format_id format) const {
  return products[&info_of(format) - format_table.data()];
}

bool supported(instruction_set set) {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c") &&
                    __builtin_cpu_supports("bmi2");
  switch (set) {
    case instruction_set::portable: return true;
    case instruction_set::avx2: return avx2;
    case instruction_set::avx_vnni: return avx2 && __builtin_cpu_supports("avxvnni");
    case instruction_set::avx512_vnni:
      return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
             __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vnni");
  }
  return false;
}

instruction_set best_instruction_set() {
  for (const auto set : {instruction_set::avx512_vnni, instruction_set::avx_vnni, instruction_set::avx2}) {
    if (supported(set)) return set;
  }
  return instruction_set::portable;
}

const char* name_of(instruction_set set) {
  constexpr const char* names[] = {"portable", "AVX2", "AVX-VNNI", "AVX-512 VNNI"};
  return names[static_cast<int>(set)];
}

backend::backend(int threads, instruction_set set) : kernels_(kernels_for(set)), pool_(threads) {}

std::shared_ptr<std::byte> backend::allocate(std::uint64_t bytes) {
  static constexpr std::align_val_t line{64};
  return {static_cast<std::byte*>(::operator new(bytes, line)), [](std::byte* data) { ::operator delete(data, line); }};
}

}  // namespace moraine::detail::cpu
