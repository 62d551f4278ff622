// The public kernel headers, against the values that ggml decodes. Q1_0 is the examples' format from outside the tree.
#include "moraine/cpu/linear.hpp"

#include <cmath>
#include <random>

#include "q1_0.hpp"
#include "support/block_vectors.hpp"

#ifdef MORAINE_WITH_CUDA
#include <cuda_runtime_api.h>

#include "gpu_linear.hpp"
#endif

namespace {

using namespace moraine;
using test::check_refused;

template <stored_format Format>
test::block_vectors vectors_of() {
  return test::read_block_vectors({Format::id, Format::name, Format::weights_per_block, Format::block_bytes});
}

struct problem {
  static constexpr int rows = 70;  // More than a band, and ragged.
  int columns, tokens;
  std::vector<std::byte> blocks;
  std::vector<float> weights, in, out;

  /// Draws blocks from the quantized samples, which are the vectors' last 4 rows. 8 bits hold the inputs exactly.
  problem(const test::block_vectors& from, int width, int count, int block_weights)
      : columns(width), tokens(count), out(rows * count, NAN) {
    std::mt19937 random(width + count);
    const int all = std::ssize(from.values) / block_weights, block_bytes = std::ssize(from.blocks) / all;
    while (std::ssize(weights) < rows * columns) {
      const int block = all - 1 - random() % (4 * from.columns / block_weights);
      std::copy_n(&from.blocks[block * block_bytes], block_bytes, std::back_inserter(blocks));
      std::copy_n(&from.values[block * block_weights], block_weights, std::back_inserter(weights));
    }
    for (int i = 0; i < tokens * columns; ++i) {
      const int code = i % group_size == 5 ? 127 : static_cast<int>(random() % 255) - 127;
      in.push_back(std::ldexp(static_cast<float>(code), -(i / group_size % 3)));
    }
  }

  int wrong_results() const {
    int wrong = 0;
    for (int i = 0; i < tokens * rows; ++i) {
      double sum = 0, magnitude = 0;
      for (int c = 0; c < columns; ++c) {
        const double term = static_cast<double>(weights[i % rows * columns + c]) * in[i / rows * columns + c];
        sum += term;
        magnitude += std::abs(term);
      }
      wrong += !(std::abs(out[i] - sum) <= columns * 0x1p-24 * magnitude);  // One rounding for each term.
    }
    return wrong;
  }
};

template <stored_format Format>
void check_products(void (*multiply)(problem&)) {
  const auto vectors = vectors_of<Format>();
  constexpr int step = std::max(Format::weights_per_block, group_size);
  for (const int columns : {step, 5 * step, 1280}) {
    for (const int tokens : {1, 3, 8, 9, 131}) {
      problem p(vectors, columns, tokens, Format::weights_per_block);
      multiply(p);
      BOOST_TEST(p.wrong_results() == 0, Format::name << ", " << columns << " columns, " << tokens << " tokens");
    }
  }
}

template <stored_format Format>
void check_on_cpu() {
  check_products<Format>(
      [](problem& p) { cpu::linear(weight_matrix<Format>(p.blocks, problem::rows, p.columns), p.in, p.out); });
}

using one_bit = weight_matrix<format::q1_0>;

}  // namespace

BOOST_AUTO_TEST_CASE(a_format_from_outside_decodes_the_block_vectors_exactly) {
  const auto vectors = vectors_of<format::q1_0>();
  std::vector<float> got(vectors.values.size());
  decode<format::q1_0>(vectors.blocks.data(), got);
  BOOST_TEST((got == vectors.values));
}

BOOST_AUTO_TEST_CASE(products_on_the_cpu_are_right) {
  check_on_cpu<format::q1_0>();
  check_on_cpu<format::q5_1>();
  check_on_cpu<format::bf16>();
}

BOOST_AUTO_TEST_CASE(wrong_sizes_are_refused_by_name) {
  const std::vector<std::byte> blocks(36);
  check_refused<bad_request>([&] { one_bit(blocks, 0, 128); }, {"rows", "not 0"});
  check_refused<bad_request>([&] { one_bit(blocks, 2, 96); }, {"columns", "128", "Q1_0", "96"});
  check_refused<bad_request>([&] { one_bit(blocks, 2, -128); }, {"columns", "-128"});
  check_refused<bad_request>([&] { one_bit(blocks, 2, 1 << 21); }, {"columns", "1048576"});
  check_refused<bad_request>([&] { one_bit(blocks, 3, 128); }, {"weights", "54", "36"});
  check_refused<bad_request>([&] { weight_matrix<format::bf16>(blocks, 1, 18); }, {"columns", "32"});

  const one_bit weights(blocks, 2, 128);
  std::vector<float> in(256), out(4);
  check_refused<bad_request>([&] { cpu::linear(weights, std::span(in).first(200), out); }, {"in", "128", "200"});
  check_refused<bad_request>([&] { cpu::linear(weights, in, std::span(out).first(3)); }, {"out", "2 rows of 2", "3"});
  BOOST_CHECK_NO_THROW(cpu::linear(weights, {}, std::span<float>()));
}

#ifdef MORAINE_WITH_CUDA
namespace {

struct device_memory {
  std::vector<std::shared_ptr<void>> buffers;

  template <class T>
  std::span<T> upload(const std::vector<T>& values) {
    return {static_cast<T*>(buffers.emplace_back(test::copy_to_gpu(std::as_bytes(std::span(values)))).get()),
            values.size()};
  }
};

template <stored_format Format>
void check_on_gpu() {
  check_products<Format>([](problem& p) {
    device_memory memory;
    const auto out = memory.upload(p.out);
    test::gpu_linear(weight_matrix<Format>(memory.upload(p.blocks), problem::rows, p.columns), memory.upload(p.in),
                     memory.upload(std::vector<std::byte>(p.in.size() / 32 * 40)), out);
    BOOST_REQUIRE(cudaMemcpy(p.out.data(), out.data(), out.size_bytes(), cudaMemcpyDefault) == cudaSuccess);
  });
}

}  // namespace

BOOST_AUTO_TEST_CASE(wrong_buffers_are_refused_before_the_gpu_is_used) {
  std::vector<std::byte> blocks(36), scratch(161);
  std::vector<float> in(129), out(2);
  const one_bit weights(blocks, 2, 128);
  const auto aligned = std::span(in).first(128);
  const auto refused = [&](std::span<const float> input, std::span<std::byte> room, std::string_view words) {
    check_refused<bad_request>([&] { test::gpu_linear(weights, input, room, out); }, {words});
  };
  refused(in, scratch, "in: must be whole rows");
  refused({}, scratch, "out: must be 0 rows");
  refused(aligned, std::span(scratch).first(159), "scratch: needs 160 bytes, and has 159");
  refused(aligned, std::span(scratch).last(160), "scratch: must be aligned");
  refused(std::span(in).last(128), scratch, "in: must be aligned");
}

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_AUTO_TEST_CASE(products_are_right) {
  check_on_gpu<format::q1_0>();
  check_on_gpu<format::f16>();
}

BOOST_AUTO_TEST_CASE(host_memory_is_refused) {
  device_memory memory;
  const std::vector<float> in(128);
  const one_bit weights(memory.upload(std::vector<std::byte>(36)), 2, 128);
  const auto scratch = memory.upload(std::vector<std::byte>(160));
  const auto out = memory.upload(std::vector<float>(2));
  check_refused<bad_request>([&] { test::gpu_linear(weights, in, scratch, out); }, {"in: must be in memory"});
}

BOOST_AUTO_TEST_SUITE_END()
#endif
