// Faults in real kernels, for `moraine check` to find, and a card without a driver. The linker sends these calls here.
#include "moraine/cpu/backend.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/os/process.hpp"

namespace moraine::detail {

void real_product(cpu::backend* processor, const op::linear& op) asm("__real_" MORAINE_PRODUCT_SYMBOL);
void planted_product(cpu::backend* processor, const op::linear& op) asm("__wrap_" MORAINE_PRODUCT_SYMBOL);
void real_cut(cpu::backend* processor, const op::cut_patches& op) asm("__real_" MORAINE_CUT_SYMBOL);
void planted_cut(cpu::backend* processor, const op::cut_patches& op) asm("__wrap_" MORAINE_CUT_SYMBOL);
bool real_card(const std::filesystem::path& root) asm("__real_" MORAINE_CARD_SYMBOL);
bool planted_card(const std::filesystem::path& root) asm("__wrap_" MORAINE_CARD_SYMBOL);

/// Products in the GGUF type that PLANTED_TYPE names lose every eighth result, if they have PLANTED_ROWS rows or fewer.
void planted_product(cpu::backend* processor, const op::linear& op) {
  static const auto type = os::environment_variable("PLANTED_TYPE");
  static const int most_rows = std::stoi(os::environment_variable("PLANTED_ROWS").value_or("65536"));
  real_product(processor, op);
  if (type != gguf::type_name(op.weights.format) || op.in.rows > most_rows) return;
  for (std::int64_t i = 0; i < at(op.in.rows, op.weights.rows); i += 8) op.out[i] = 0;
}

/// With PLANTED_PATCH, the first picture loses its first patch.
void planted_cut(cpu::backend* processor, const op::cut_patches& op) {
  static bool pending = os::environment_variable("PLANTED_PATCH").has_value();
  real_cut(processor, op);
  if (std::exchange(pending, false)) cpu::backend::zero(op.out.data, op.out.columns * sizeof(float));
}

bool planted_card(const std::filesystem::path& root) {
  return os::environment_variable("PLANTED_CARD").has_value() || real_card(root);
}

}  // namespace moraine::detail
