// The CPU's products on all cores, in each instruction set that it has, against the rate at which RAM can be read.
#pragma once

#include <map>

#include "kernel_case.hpp"
#include "kernel_operands.hpp"
#include "moraine/cpu/backend.hpp"
#include "moraine/os/topology.hpp"

namespace moraine::detail::bench {

class cpu_rig {
 public:
  static constexpr int prompt = 128;

  /// Made by the first case that runs.
  static cpu_rig& get() {
    static cpu_rig rig;
    return rig;
  }

  void dense(benchmark::State& state, cpu::instruction_set set, const matrix& weights, int tokens) {
    auto& cpu = prepare(set, {weights});
    const auto in = input(inputs_, tokens, weights);
    time(state, {1.0 * weights.bytes(), tokens > max_step_rows ? weights.operations(tokens) : 0},
         [&] { cpu.run(op::linear{weights.at(cold_.next()), in, out_}); });
  }

  /// One token's misses in a layer, as `miss_service` computes them.
  void experts(benchmark::State& state, cpu::instruction_set set, format_id first, format_id last, int count) {
    const matrix gate{first, layout_id::rows, expert_width, width}, down = down_of(last);
    auto& cpu = prepare(set, {gate, gate, down});
    const auto in = input(inputs_, 1, gate), hidden = input(hidden_, count, down);
    const std::vector<std::int32_t> row_of(count);
    std::vector<op::expert_tile> tiles(count);
    const activations written = is_trellis(last) ? reshaped(hidden_, count, expert_width, input_form::values) : hidden;
    time(state, {1.0 * count * cold_.bytes()}, [&] {
      for (int pair = 0; pair < count; ++pair) tiles[pair] = {cold_.next(), pair, 1};
      cpu.run(op::expert_swiglu{
          {tiles.data(), count, 1, row_of.data()}, gate.in_expert(0), gate.in_expert(gate.bytes()), in, written});
      if (is_trellis(last)) cpu.run(op::rotate{written, {inputs_.values, rotation_block}, hidden});
      cpu.run(
          op::expert_linear{{tiles.data(), count, 1, nullptr}, down.in_expert(2 * gate.bytes()), hidden, out_, width});
    });
  }

 private:
  cpu_rig() = default;

  static activations input(const activations& all, int rows, const matrix& weights) {
    return reshaped(all, rows, weights.columns, cpu::backend::processor().form(weights.format, rows));
  }

  cpu::backend& backend(cpu::instruction_set set = cpu::best_instruction_set()) {
    return backends_.try_emplace(set, cores_, set).first->second;
  }

  cpu::backend& prepare(cpu::instruction_set set, const std::vector<matrix>& matrices) {
    auto& cpu = backend(set);
    cold_.hold(cpu, matrices, [&](std::byte* first, std::int64_t bytes, int copies) {
      cpu.pool().for_each(copies - 1, [&](int index) { std::memcpy(first + (index + 1) * bytes, first, bytes); });
    });
    return cpu;
  }

  template <class Turn>
  void time(benchmark::State& state, turn_cost cost, Turn turn) const {
    measure(state, cost, ceiling_, 1, [&](int count) {
      while (count-- > 0) turn();
    });
  }

  int cores_ = static_cast<int>(os::usable_cores().size());
  std::map<cpu::instruction_set, cpu::backend> backends_;
  os::pages pool_ = touched_pool(backend().pool()), memory_{16 * mib};
  double ceiling_ = ram_read_rate(backend().pool(), pool_);
  cold_weights cold_{pool_.data()};
  arena buffers_{memory_.data(), memory_.size()};
  activations inputs_ = random_activations(backend(), buffers_, prompt, dense_shapes[1].columns);
  activations hidden_ = take_activations(buffers_, experts_used, expert_width);
  float* out_ = buffers_.take<float>(at(prompt, dense_shapes[0].rows));
};

/// Cases with the same weights are adjacent, as changing them means writing the whole pool.
inline void add_cpu_cases() {
  using enum cpu::instruction_set;
  std::vector<std::pair<cpu::instruction_set, const char*>> sets{
      {portable, "portable"}, {avx2, "avx2"}, {avx_vnni, "avx_vnni"}, {avx512_vnni, "avx512_vnni"}};
  std::erase_if(sets, [](const auto& each) { return !cpu::supported(each.first); });

  for (const auto& format : format_table) {
    for (const auto [rows, columns] : dense_shapes) {
      const matrix weights{format.id, layout_id::rows, rows, columns};
      for (const auto& [set, set_name] : sets) {
        for (const int tokens : {1, 4, max_step_rows, cpu_rig::prompt}) {
          add_case(message("cpu/dense/", format.name, '/', set_name, '/', rows, 'x', columns, '/', pass_name(tokens)),
                   [=](auto& state) { cpu_rig::get().dense(state, set, weights, tokens); });
        }
      }
    }
    for (const auto down : down_formats(format.id)) {
      for (const auto& [set, set_name] : sets) {
        for (const int count : {1, 3, experts_used}) {
          add_case(message("cpu/experts/", format.name, '-', info_of(down).name, '/', set_name, "/experts:", count),
                   [=](auto& state) { cpu_rig::get().experts(state, set, format.id, down, count); });
        }
      }
    }
  }
}

}  // namespace moraine::detail::bench
