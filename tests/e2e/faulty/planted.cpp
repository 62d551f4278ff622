// A fault in a real kernel, for `moraine check` to find. The linker sends the engine's dense products on the CPU here.
// Those in the GGUF type that PLANTED_TYPE names lose every eighth result, if they have PLANTED_ROWS rows or fewer.
#include "moraine/cpu/backend.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/os/process.hpp"

namespace moraine::detail {

void real_product(cpu::backend* processor, const op::linear& op) asm("__real_" MORAINE_PLANTED_SYMBOL);
void planted_product(cpu::backend* processor, const op::linear& op) asm("__wrap_" MORAINE_PLANTED_SYMBOL);

void planted_product(cpu::backend* processor, const op::linear& op) {
  static const auto type = os::environment_variable("PLANTED_TYPE");
  static const int most_rows = std::stoi(os::environment_variable("PLANTED_ROWS").value_or("65536"));
  real_product(processor, op);
  if (type != gguf::type_name(op.weights.format) || op.in.rows > most_rows) return;
  for (std::int64_t i = 0; i < at(op.in.rows, op.weights.rows); i += 8) op.out[i] = 0;
}

}  // namespace moraine::detail
