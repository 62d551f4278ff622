// Products of dense matrices.
#include "ops/products.hpp"
#include "moraine/format/layout.hpp"

#include "support/block_vectors.hpp"

namespace moraine::test {
namespace {

struct placed_matrix {
  const char* layout_name;
  matrix_view view;
};

/// The matrix in each layout that this processor takes.
std::vector<placed_matrix> place(device& on, trial& owner, const format_info& format,
                                 const std::vector<std::byte>& bytes, int rows, int columns) {
  matrix_view view{owner.put(bytes), format.id, layout_id::rows, rows, columns};
  std::vector<placed_matrix> all{{" rows ", view}};
  if (on.processor().gpu() && layout::tiles::suits(view)) {
    view.data = owner.put(packed_in_tiles(format, bytes.data(), rows, columns));
    view.layout = layout_id::tiles;
    all.push_back({" tiles ", view});
  }
  return all;
}

void try_linear(device& on, dice& random, format_id id, int rows, int width, const std::vector<int>& passes) {
  const random_matrix weights(random, id, rows, width);
  trial owner(on, "weights");
  const auto layouts = place(on, owner, weights.format, weights.bytes(), rows, weights.columns);
  for (const int tokens : passes) {
    const product_input in(tokens, random.spiky(tokens, weights.columns));
    const auto bias = random.normal(random.below(2) * rows);
    const float scale = random.below(2) == 0 ? 1 : 0.22F;
    const std::vector<float> own_scale(random.below(2), 0.7F);
    expectation expected;
    for (int t = 0; t < tokens; ++t) {
      const auto y = weights.times(in, t, on.processor(), tokens, t, tokens);
      for (int r = 0; r < rows; ++r)
        expected.push_back(((own_scale.empty() ? y[r] : y[r] * own_scale[0]) + (bias.empty() ? 0 : bias[r])) * scale);
    }
    for (auto [layout_name, view] : layouts) {
      trial test(on,
                 message("linear ", weights.format.name, layout_name, rows, 'x', view.columns, " tokens ", tokens,
                         bias.empty() ? "" : " bias", " scale ", scale, own_scale.empty() ? "" : " scaled weights"));
      view.scale = test.put(own_scale);
      auto* out = test.poisoned<float>(expected.size());
      auto* mirror = on.gpu() && tokens <= max_step_rows ? test.poisoned<float>(expected.size()) : nullptr;
      test.run(op::linear{view, in.on(test, on.processor().form(id, tokens)), out, test.put(bias), scale, mirror});
      test.expect("out", out, expected, rows);
      if (mirror) test.require(test.get(mirror) == test.get(out), "the mirror differs");
    }
  }
}

/// Row i picks column i, in every form.
product_input one_hot(int size) {
  std::vector<float> identity(at(size, size));
  for (int i = 0; i < size; ++i) identity[at(i, size + 1)] = 1;
  product_input in(size, identity);
  // Codes and scales of 1 keep every product exact.
  for (auto& code : in.codes) code /= 127;
  for (auto& group : in.scales) group = {1, {group.sums[0] != 0, group.sums[1] != 0}};
  return in;
}

/// A row with `filler` in every byte that leaves its weights finite, and not all 0.
std::vector<std::byte> filled_row(const format_info& format, std::byte filler, std::span<float> weights) {
  std::vector<std::byte> row(format.row_bytes(std::ssize(weights)), std::byte{0x2c});
  for (std::byte& each : row) {
    const std::byte before = std::exchange(each, filler);
    decode_for_products(format.id, row.data(), weights);
    const bool finite = std::ranges::all_of(weights, [](float value) { return std::abs(value) < 1e6F; });
    if (!finite || std::ranges::all_of(weights, [](float value) { return std::abs(value) < 1e-3F; })) each = before;
  }
  decode_for_products(format.id, row.data(), weights);
  return row;
}

void try_largest_sums(device& on) {
  constexpr int columns = 256;
  for (const auto& format : format_table) {
    for (const int filler : {0x00, 0x77, 0x7f, 0x80, 0xff}) {
      if (is_float(format.id)) continue;
      std::vector<float> weights(columns);
      const auto row = filled_row(format, static_cast<std::byte>(filler), weights);
      sum total;
      for (const float each : weights) total += each;
      for (const int tokens : {1, 4, 9}) {
        std::vector<float> signs;
        expectation expected;
        for (int t = 0; t < tokens; ++t) {
          signs.insert(signs.end(), columns, t % 2 == 0 ? 1.F : -1.F);
          expected.push_back(total.total() * signs.back());
        }
        trial test(on, message("linear ", format.name, " filled with ", filler, ", tokens ", tokens));
        auto* out = test.poisoned<float>(tokens);
        test.run(op::linear{{test.put(row), format.id, layout_id::rows, 1, columns},
                            product_input(tokens, signs).on(test, input_form::codes),
                            out});
        test.expect("out", out, expected, 1);
      }
    }
  }
}

}  // namespace

MORAINE_OP_TEST(linear_reproduces_the_block_vectors) {
  const product_input identity = one_hot(512);
  for (const auto& format : format_table) {
    const auto vectors = read_block_vectors(format);
    BOOST_REQUIRE_EQUAL(vectors.columns, identity.columns);
    const int rows = vectors.rows / layout::tiles::height * layout::tiles::height;
    auto blocks = vectors.blocks;
    blocks.resize(rows * format.row_bytes(vectors.columns));
    expectation transposed;
    for (int i = 0; i < rows * vectors.columns; ++i) {
      transposed.emplace_back(vectors.values[at(i % rows, vectors.columns) + i / rows]);
    }
    trial owner(on, "weights");
    for (const auto& [layout_name, view] : place(on, owner, format, blocks, rows, vectors.columns)) {
      for (const int tokens : {1, 8, 64, 512}) {
        trial test(on, message("one-hot linear ", format.name, layout_name, "tokens ", tokens));
        const activations in = identity.on(test, on.processor().form(format.id, tokens));
        auto* out = test.poisoned<float>(transposed.size());
        for (int t = 0; t < in.rows; t += tokens) test.run(op::linear{view, in.slice(t, tokens), out + at(t, rows)});
        test.expect("out", out, transposed, rows);
      }
    }
  }
}

/// The CPU adds small codes' products in 16 bits, which random ones would never fill.
BOOST_AUTO_TEST_SUITE(cpu)
BOOST_AUTO_TEST_CASE(linear_with_the_largest_sums) { on_each_instruction_set(try_largest_sums); }
BOOST_AUTO_TEST_SUITE_END()

MORAINE_OP_TEST(linear_in_every_format) {
  dice random;
  for (const auto& format : format_table) {
    try_linear(on, random, format.id, 72, 768, {1, 2, 3, 4, 5, 6, 7, 8, 9, 33, 64, 65, 131});
    try_linear(on, random, format.id, 37, 320, {1, 2, 7, 17, 70});
    try_linear(on, random, format.id, 3, 576, {1, 4, 10, 260});
    try_linear(on, random, format.id, 264, 32, {1, 8, 63, 129});
    if (on.gpu()) try_linear(on, random, format.id, 520, 2560, {1, 3, 8, 20, 100});
    if (on.gpu()) try_linear(on, random, format.id, 40, 12544, {1, 2, 8});  // More pieces than a block takes at once.
    // The longest row whose activations the CPU reorders, and the next.
    for (const int columns : {16384, 16640}) {
      if (!on.gpu()) try_linear(on, random, format.id, 3, columns, {1, 6});
    }
  }
}

MORAINE_OP_TEST(linear_at_real_sizes) {
  using enum format_id;
  struct shape {
    format_id format;
    int rows, columns;
  };
  dice random;
  const auto passes = on.gpu() ? std::vector{1, 4, 8, 40, 200} : std::vector{1, 11};
  for (const auto [format, rows, columns] :
       std::initializer_list<shape>{{bf16, 320, 10240},
                                    {bf16, 10240, 320},
                                    {bf16, 4, 10240},
                                    {bf16, 512, 2560},
                                    {bf16, 1, 2560},
                                    {bf16, 48, 2560},
                                    {f32, 512, 2560},
                                    {f16, 320, 10240},
                                    {f16, 10240, 320},
                                    {q6_k, 10240, 2560},
                                    {iq4_xs, 6144, 2560},
                                    {q4_k, 12288, 2560},
                                    {iq3_s, 2560, 6144},
                                    {q5_k, 2560, 6144},
                                    {iq4_nl, 2560, 640},
                                    {q2_0, 2560, 640},
                                    {q8_0, 2560, 640},
                                    {q8_0, 1536, 576},
                                    {q8_0, 49155, 1024},
                                    // Rows that are no whole pieces, as in gpt-oss and Gemma 4.
                                    {q8_0, 512, 2880},
                                    {q5_0, 4096, 2880},
                                    {f32, 128, 2880},
                                    {q4_0, 2816, 2112},
                                    {q5_1, 2816, 2112},
                                    {q4_0, 64, 21504}}) {
    try_linear(on, random, format, rows, columns, passes);
  }
  if (!on.gpu()) return;
  try_linear(on, random, q5_k, 248320, 2560, {1, 3, 9});
  try_linear(on, random, q4_k, 640, 2560, {2049});
  try_linear(on, random, bf16, 320, 10240, {1025});
}

MORAINE_GPU_OP_TEST(widen_in_every_format) {
  dice random;
  for (const auto& format : format_table) {
    for (const auto& [rows, width] : {std::pair{40, 1024}, {37, 320}}) {
      const random_matrix weights(random, format.id, rows, width);
      const std::vector<float> own_scale(rows % 2, 0.7F);
      std::vector<float> values(at(rows, weights.columns));
      decode_for_products(format.id, weights.bytes().data(), values);
      expectation expected;
      for (const float each : values) expected.push_back(approx(each, ulp) * (own_scale.empty() ? 1 : own_scale[0]));
      trial owner(on, "weights");
      for (auto [layout_name, view] : place(on, owner, format, weights.bytes(), rows, weights.columns)) {
        trial test(on, message("widen ", format.name, layout_name, rows, 'x', weights.columns));
        view.scale = test.put(own_scale);
        const activations out = test.output(rows, weights.columns, {.bf16 = true});
        test.run(op::widen{view, out.bf16});
        test.expect(out, expected);
      }
    }
  }
}

MORAINE_GPU_OP_TEST(a_fused_down_product_is_that_of_its_parts) {
  constexpr int rows = 2560, columns = 640;
  dice random;
  for (const format_id id : {format_id::iq4_nl, format_id::q2_0, format_id::q8_0}) {
    trial test(on, "dense_down");
    const matrix_view weights{test.put(random_matrix(random, id, rows, columns).bytes()), id, layout_id::rows, rows,
                              columns};
    for (const int tokens : {1, 3, 5, max_step_rows}) {
      const op::swiglu hidden{test.put(random.spiky(tokens, columns)), test.put(random.spiky(tokens, columns)), columns,
                              test.output(tokens, columns, {.codes = true})};
      op::linear down{weights, hidden.out, test.poisoned<float>(at(tokens, rows)), test.put(random.normal(rows))};
      test.run(op::dense_down{hidden, down});
      const auto fused = test.get(down.out);
      test.run(hidden);
      test.run(down);
      BOOST_TEST((test.get(down.out) == fused), info_of(id).name << ", " << tokens << " tokens");
    }
  }
}

MORAINE_GPU_OP_TEST(a_pair_of_products_keeps_its_place_in_a_graph) {
  constexpr int width = 2560, many = 20480, few = 64;  // The second product ends long before the first.
  dice random;
  trial test(on, "linear_pair");
  const auto tiled = [&](format_id id, int rows) {
    const random_matrix weights(random, id, rows, width);
    return place(on, test, weights.format, weights.bytes(), rows, width).back().view;
  };
  const matrix_view large = tiled(format_id::q6_k, many), small = tiled(format_id::iq3_s, few);
  for (const int tokens : {1, 2, max_step_rows}) {
    const float* values = test.put(random.spiky(tokens, width));
    const auto results = [&](bool together) {
      const activations in = test.output(tokens, width, {.codes = true});
      const activations copy = test.output(tokens, many, {.values = true});
      const op::linear first{large, in, test.poisoned<float>(at(tokens, many))};
      const op::linear second{small, in, test.poisoned<float>(at(tokens, few))};
      const op::convert before{values, in}, after{first.out, copy};
      if (together) {
        on.run_together({before, op::linear_pair{first, second}, after});
      } else {
        for (const any_op& each : std::vector<any_op>{before, first, second, after}) test.run(each);
      }
      return std::pair{test.get(copy.values), test.get(second.out)};
    };
    const auto expected = results(false);
    for (int round = 0; round < 10; ++round) BOOST_TEST((results(true) == expected), tokens << " tokens");
  }
}

}  // namespace moraine::test
