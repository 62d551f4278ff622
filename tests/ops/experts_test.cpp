// Products of experts.
#include <optional>

#include "ops/products.hpp"

namespace moraine::test {
namespace {

/// Tiles over a few experts that hold a gate and an up matrix each. In half the problems, those have scales or biases.
class expert_problem {
 public:
  /// One tile for each of `counts`. Every fifth tile has no expert, and one pair in the middle has no tile.
  expert_problem(device& on, dice& random, format_id gate, format_id up, int rows, int width, int chunk,
                 std::vector<int> counts)
      : on_(on), owner_(on, "experts"), chunk_(chunk), counts_(std::move(counts)) {
    width = round_up(width, std::max(info_of(gate).weights_per_block, info_of(up).weights_per_block));
    std::array<const std::byte*, experts> addresses{};
    const int kind = random.below(2) * random.below(random_terms::kinds);
    for (auto& address : addresses) {
      std::vector<std::byte> bytes;
      for (const int part : {0, 1}) {
        const auto stored = matrices_.emplace_back(random, part == 0 ? gate : up, rows, width).bytes();
        bytes.resize(round_up<std::size_t>(bytes.size(), 16) + part * 16);
        parts_[part] = {matrices_.back().format.id, rows, width, std::ssize(bytes)};
        bytes.insert(bytes.end(), stored.begin(), stored.end());
        parts_[part].terms = terms_.emplace_back(random, kind, rows, bytes).where;
      }
      address = owner_.put(bytes);
    }
    std::vector<op::expert_tile> tiles;
    for (int i = 0; i < std::ssize(counts_); ++i) {
      const int expert = i % 5 == 2 ? -1 : i % experts;
      if (i == 3) expert_of_.push_back(-1);
      tiles.push_back({expert < 0 ? nullptr : addresses[expert], pairs(), counts_[i]});
      expert_of_.insert(expert_of_.end(), counts_[i], expert);
    }
    const bool gathered = random.below(3) != 0;
    const int tokens = gathered ? pairs() / 3 + 1 : pairs();
    for (int p = 0; gathered && p < pairs(); ++p) row_of_.push_back(random.below(tokens));
    in_.emplace(tokens, random.spiky(tokens, width));
    work_ = {owner_.put(tiles), static_cast<int>(tiles.size()), chunk, owner_.put(row_of_)};
  }

  /// Writes the up product into the right half of rows that are twice as long, as for an unfused pair.
  void try_linear() {
    const int rows = parts_[1].rows;
    expectation expected(at(pairs(), 2 * rows), untouched);
    for (int p = 0; p < pairs(); ++p) {
      if (expert_of_[p] >= 0) std::ranges::copy(product(p, 1), expected.begin() + at(2 * p + 1, rows));
    }
    trial test(on_, describe("expert_linear "));
    auto* out = test.poisoned<float>(expected.size());
    test.run(op::expert_linear{work_, parts_[1], in_->on(test, form(1)), out + rows, 2 * rows});
    test.expect("out", out, expected, 2 * rows);
  }

  void try_swiglu(std::span<const forms> outputs) {
    if (on_.gpu()) return;
    const int rows = parts_[0].rows;
    expectation expected(at(pairs(), rows), untouched);
    for (int p = 0; p < pairs(); ++p) {
      if (expert_of_[p] < 0) continue;
      const auto gate = product(p, 0), up = product(p, 1);
      for (int r = 0; r < rows; ++r) {
        expected[at(p, rows) + r] = gate[r].error == unchecked.error ? unchecked : silu(gate[r]) * up[r];
      }
    }
    for (const forms wanted : outputs) {
      trial test(on_, message(describe("expert_swiglu "), " gate ", matrices_[0].format.name, wanted));
      const activations out = test.output(pairs(), rows, wanted);
      test.run(op::expert_swiglu{work_, parts_[0], parts_[1], in_->on(test, form(0), in_->on(test, form(1))), out});
      test.expect(out, expected);
    }
  }

  /// Takes the up matrices for down ones. The reference multiplies the codes that the plain `swiglu` and `rotate` make.
  void try_down(dice& random) {
    op::expert_down down{{work_.tiles, work_.count, chunk_, nullptr}, parts_[1], {}, nullptr};
    if (!down.suits(on_.processor())) return;
    const int rows = parts_[1].rows, columns = parts_[1].columns;
    trial test(on_, describe("expert_down "));
    const float* gate = test.put(random.spiky(pairs(), 2 * columns));
    down.hidden = {gate, gate + columns, 2 * columns, {pairs(), columns}};
    const activations hidden = test.output(pairs(), columns, {.values = true, .codes = true});
    test.run(op::swiglu{gate, gate + columns, 2 * columns, hidden});
    if (columns % 128 == 0 && random.below(2) == 0) {
      // Powers of two, so that it does not matter which multiplications a kernel fuses with its first additions.
      down.rotation = {test.put(random_factors(random, columns, 64)), 128};
      test.run(op::rotate{hidden, down.rotation, hidden});
    }
    product_input in(pairs(), test.get(hidden.values));
    in.codes = test.get(hidden.codes);
    in.scales = test.get(hidden.scales);
    expectation expected(at(pairs(), rows), untouched);
    for (int p = 0; p < pairs(); ++p) {
      if (expert_of_[p] < 0) continue;
      std::ranges::copy(product(p, 1, in, p), expected.begin() + at(p, rows));
    }
    down.out = test.poisoned<float>(expected.size());
    test.run(down);
    test.expect("out", down.out, expected, rows);
  }

 private:
  static constexpr int experts = 3;

  int pairs() const { return static_cast<int>(expert_of_.size()); }
  int pass_rows() const { return chunk_ == 1 ? 1 : 128; }
  input_form form(int part) const { return on_.processor().form(parts_[part].format, pass_rows()); }

  expectation product(int pair, int part) const {
    return product(pair, part, *in_, row_of_.empty() ? pair : row_of_[pair]);
  }

  expectation product(int pair, int part, const product_input& in, int in_row) const {
    const int index = 2 * expert_of_[pair] + part;
    expectation y = matrices_[index].times(in, in_row, on_.processor(), pass_rows(), pair, pairs());
    for (int r = 0; r < std::ssize(y); ++r) y[r] = terms_[index].applied(y[r], r);
    return y;
  }

  std::string describe(const char* operation) const {
    return message(operation, matrices_[1].format.name, ' ', parts_[1].rows, 'x', parts_[1].columns, " chunk ", chunk_,
                   " tiles ", counts_.size(), row_of_.empty() ? "" : " row_of", parts_[1].terms ? " terms" : "");
  }

  device& on_;
  trial owner_;
  int chunk_;
  std::vector<int> counts_;
  std::vector<random_matrix> matrices_;  ///< Gate and up of each expert in turn.
  std::vector<random_terms> terms_;
  std::array<op::expert_matrix, 2> parts_{};
  std::vector<std::int32_t> expert_of_, row_of_;  ///< (pairs)
  std::optional<product_input> in_;
  op::tile_list work_{};
};

/// Full tiles, single pairs, and lengths on both sides of a tensor-core step.
std::vector<int> ragged_tiles(int chunk) {
  if (chunk == 1) return std::vector<int>(11, 1);
  return {chunk, 1, 5, chunk / 2 + 1, 8, 9, chunk - 1, 3, 2};
}

}  // namespace

MORAINE_OP_TEST(experts_in_every_format) {
  dice random;
  for (const auto& format : format_table) {
    for (const int chunk : {1, 32, 128}) {
      for (const auto& [rows, width] : {std::pair{96, 576}, {on.gpu() ? 160 : 32, 32}}) {
        if (!on.gpu() && chunk == (rows == 96 ? 128 : 32)) continue;  // On the CPU a chunk only bounds the tiles.
        expert_problem problem(on, random, format.id, format.id, rows, width, chunk, ragged_tiles(chunk));
        problem.try_linear();
        problem.try_down(random);
        problem.try_swiglu(std::span(output_forms).first(chunk == 1 ? output_forms.size() : 1));
      }
    }
    if (!on.gpu()) continue;
    // So many pairs go in rounds, of which the last are short.
    expert_problem rounds(on, random, format.id, format.id, 416, 736, 1, std::vector(80, 1));
    rounds.try_linear();
    rounds.try_down(random);
  }
}

MORAINE_OP_TEST(one_product_takes_gate_and_up_with_a_scale_each) {
  constexpr int rows = 96, columns = 256, tokens = 5;
  dice random;
  for (const format_id id : {format_id::nvfp4, format_id::f16}) {
    const random_matrix weights(random, id, 2 * rows, columns);
    const product_input in(tokens, random.spiky(tokens, columns));
    constexpr std::array scales{0.25F, 3.0F};
    auto expert = weights.bytes();
    const expert_terms terms{.scale = std::ssize(expert), .second_scale_from = rows};
    std::ranges::copy(std::as_bytes(std::span(scales)), std::back_inserter(expert));
    for (const int chunk : {1, 32, 128}) {
      trial test(on, message("two scales ", weights.format.name, " chunk ", chunk));
      const int count = std::min(chunk, tokens);
      expectation expected;
      for (int t = 0; t < count; ++t) {
        const auto y = weights.times(in, t, on.processor(), chunk, t, count);
        for (int r = 0; r < 2 * rows; ++r) expected.push_back(y[r] * scales[r / rows]);
      }
      const op::tile_list work{test.put(std::vector{op::expert_tile{test.put(expert), 0, count}}), 1, chunk, nullptr};
      auto* out = test.poisoned<float>(expected.size());
      test.run(op::expert_linear{
          work, {id, 2 * rows, columns, 0, terms}, in.on(test, on.processor().form(id, chunk)), out, 2 * rows});
      test.expect("out", out, expected, at(2, rows));
    }
  }
}

MORAINE_OP_TEST(experts_with_unlike_gate_and_up) {
  using enum format_id;
  dice random;
  for (const auto& [gate, up] : {std::pair{iq2_xs, iq2_s}, {q4_k, q6_k}, {bf16, q8_0}, {q2_0, f16}}) {
    for (const int chunk : {1, 32}) {
      expert_problem problem(on, random, gate, up, 64, 512, chunk, ragged_tiles(chunk));
      problem.try_linear();
      problem.try_swiglu(output_forms);
    }
  }
}

MORAINE_OP_TEST(experts_at_real_sizes) {
  using enum format_id;
  dice random;
  for (const int chunk : {1, 32, 128}) {
    const auto few = chunk == 1 ? std::vector(10, 1) : std::vector{chunk / 8 + 1, 2};
    const auto tiles = !on.gpu() ? few : chunk == 1 ? std::vector(80, 1) : ragged_tiles(chunk);
    for (const format_id format : {iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s, iq4_xs, q4_k, q2_0}) {
      expert_problem problem(on, random, format, format, 640, 2560, chunk, tiles);
      problem.try_linear();
      problem.try_swiglu(std::span(output_forms).last(1));
    }
    for (const format_id format : {q2_0, iq4_nl, q5_1, q8_0, mxfp4, bf16}) {
      expert_problem problem(on, random, format, format, 2560, 640, chunk, tiles);
      problem.try_linear();
      problem.try_down(random);
      for (const int pairs : {10, 40}) {  // A block then takes fewer rounds.
        if (on.gpu() && chunk == 1)
          expert_problem(on, random, format, format, 2560, 640, chunk, std::vector(pairs, 1)).try_down(random);
      }
    }
    struct shape {
      format_id format;
      int rows, columns;
    };
    for (const auto [format, rows, columns] : std::initializer_list<shape>{{nvfp4, 640, 2560},
                                                                           {nvfp4, 2560, 640},
                                                                           {tqk6, 640, 2560},
                                                                           {tqk7, 2560, 640},
                                                                           {tq2_t, 2560, 640},
                                                                           {tqp6, 640, 2560},
                                                                           {mxfp4, on.gpu() ? 2880 : 288, 2880},
                                                                           {q4_0, 704, 2816},
                                                                           {q4_0, 2816, 704},
                                                                           {q5_1, 2816, 704}}) {
      expert_problem problem(on, random, format, format, rows, columns, chunk, tiles);
      problem.try_linear();
      problem.try_down(random);
    }
    expert_problem(on, random, iq3_s, iq3_s, 32, 256, chunk, std::vector(700, std::min(chunk, 10))).try_linear();
  }
}

}  // namespace moraine::test
