// The kernels of a picture's encoder, at the shapes of Flash-Next's. They are bound by arithmetic, so read `TOPS`.
#pragma once

#include "cpu_cases.hpp"
#ifdef MORAINE_WITH_CUDA
#include "gpu_rig.hpp"
#endif

namespace moraine::detail::bench {

/// One operation of a block, with its operands in `memory`.
template <class Backend>
class encoder_operands {
 public:
  static constexpr int heads = 16, size = 72, tower_width = heads * size, hidden = 4304;

  encoder_operands(Backend& backend, arena& memory, int patches) : backend_(backend), memory_(memory), rows_(patches) {}

  /// Returns `time(cost, queue)`.
  void with(std::string_view name, const auto& time) {
    const auto timed = [&](const auto& operation, double values, double operations) {
      time(turn_cost{values * bytes_each(), operations}, [this, operation] { backend_.run(operation); });
    };
    const auto product = [&](int outputs, int inputs, op::patch_result result) {
      const bool adds = result == op::patch_result::added;
      const auto* weights = random<std::uint16_t>(at(outputs, inputs), [](float x) { return to_bf16(x / 32); });
      op::patch_linear linear{
          {reinterpret_cast<const std::byte*>(weights), format_id::bf16, layout_id::rows, outputs, inputs},
          floats(outputs),
          features(inputs),
          result,
          adds ? floats(at(rows_, outputs)) : nullptr,
          adds ? op::features{} : features(outputs)};
      linear.workspace = memory_.take<std::byte>(linear.workspace_bytes(backend_.processor()));
      timed(linear, 1.0 * rows_ * (inputs + outputs), 2.0 * rows_ * inputs * outputs);
    };
    const double each = at(rows_, tower_width);
    const op::patch_heads all{features(3 * tower_width).data, rows_, heads, size};
    if (name == "qkv") product(3 * tower_width, tower_width, op::patch_result::plain);
    if (name == "up") product(hidden, tower_width, op::patch_result::tanh_gelu);
    if (name == "down") product(tower_width, hidden, op::patch_result::added);
    if (name == "attend") timed(op::attend_patches{all, 0, features(tower_width)}, 4 * each, 4 * each * rows_);
    if (name == "split_heads")
      timed(op::split_heads{features(3 * tower_width), {rows_ / 32, 32, 2}, 0, 10000, all}, 6 * each, 0);
    if (name == "layer_norm") {
      const float* gain = floats(tower_width);
      timed(op::layer_norm{floats(at(rows_, tower_width)), gain, gain, 1e-6F, features(tower_width)},
            each + each * sizeof(float) / bytes_each(), 0);
    }
  }

 private:
  int bytes_each() const { return op::features::bytes_each(backend_.processor()); }

  /// Random values matter: a GPU multiplies zeros with less power, and so at a higher clock.
  template <class T, class Convert>
  T* random(std::int64_t count, Convert convert) {
    std::vector<T> pattern(4099);
    std::ranges::generate(pattern, [&] { return convert(std::uniform_real_distribution(-1.F, 1.F)(random_)); });
    T* values = memory_.take<T>(count);
    fill(backend_, reinterpret_cast<std::byte*>(values), std::as_bytes(std::span(pattern)), count * sizeof(T));
    return values;
  }

  float* floats(std::int64_t count) { return random<float>(count, std::identity{}); }

  op::features features(int columns) {
    const auto narrow = [](float x) { return to_f16(x / op::features::gpu_unit); };
    const std::int64_t count = at(rows_, columns);
    void* data = backend_.processor().gpu() ? static_cast<void*>(random<std::uint16_t>(count, narrow)) : floats(count);
    return {static_cast<std::byte*>(data), rows_, columns};
  }

  Backend& backend_;
  arena& memory_;
  int rows_;
  std::minstd_rand random_{1};
};

inline constexpr const char* encoder_operations[] = {"layer_norm", "qkv", "split_heads", "attend", "up", "down"};

/// For a picture of 256 tokens.
inline void add_cpu_encoder_cases() {
  using enum cpu::instruction_set;
  for (const auto& [set, set_name] : {std::pair{avx2, "avx2"}, {avx512_vnni, "avx512_vnni"}}) {
    for (const char* name : encoder_operations) {
      if (!cpu::supported(set)) continue;
      add_case(
          message("cpu/encoder/", name, '/', set_name, "/patches:1024"), [name, set = set](benchmark::State& state) {
            cpu::backend cpu(static_cast<int>(os::usable_cores().size()), set);
            const os::pages memory(128 * mib);
            arena buffers(memory.data(), memory.size());
            static const double ceiling = ram_read_rate(cpu.pool(), touched_pool(cpu.pool()));
            encoder_operands(cpu, buffers, 1024).with(name, [&](turn_cost cost, const std::function<void()>& queue) {
              measure(state, cost, ceiling, 1, [&](int count) {
                while (count-- > 0) queue();
              });
            });
          });
    }
  }
}

#ifdef MORAINE_WITH_CUDA
/// For a picture of 1,024 tokens.
inline void add_gpu_encoder_cases() {
  for (const char* name : encoder_operations) {
    add_case(message("gpu/encoder/", name, "/patches:4096"), [name](auto& state) {
      gpu_rig& rig = gpu_rig::get();
      const arena::frame frame(rig.buffers);
      encoder_operands(rig.gpu, rig.buffers, 4096).with(name, [&](turn_cost cost, const auto& queue) {
        rig.time(state, cost, 2, [&](int /*turn*/) { queue(); });
      });
    });
  }
}
#endif

}  // namespace moraine::detail::bench
