// Runs one operation on any backend and compares its outputs with a reference.
#pragma once

#include <boost/test/unit_test.hpp>
#include <map>
#include <memory>
#include <string>
#include <variant>

#include "moraine/core/error.hpp"
#include "moraine/core/fused_ops.hpp"
#include "moraine/core/patch_ops.hpp"
#include "ops/approx.hpp"

namespace moraine::test {

using namespace detail;

using any_op =
    std::variant<op::linear, op::swiglu, op::convert, op::add_norm, op::mix_streams, op::keep_history, op::ngram_gate,
                 op::ngram_conv, op::delta_prepare, op::delta_scan, op::gated_norm, op::prepare_heads,
                 op::select_blocks, op::cache_blocks, op::attend, op::route, op::sort_pairs, op::expert_linear,
                 op::expert_swiglu, op::combine, op::read_streams, op::delta_step, op::expert_down, op::find_peaks,
                 op::linear_pair, op::dense_down, op::rewrite, op::plain_linear, op::repack, op::add_normed,
                 op::soft_cap, op::cut_patches, op::sample_positions, op::layer_norm, op::patch_linear, op::split_heads,
                 op::attend_patches, op::rotate, op::widen, op::delta_span>;

/// A backend without its type, so that each test is compiled once.
class device {
 public:
  virtual ~device() = default;
  virtual std::string name() const = 0;
  virtual target processor() const = 0;
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
  /// Has finished, like all that went before it, when it returns.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual std::size_t workspace_bytes(const any_op& operation) = 0;
  virtual void run(const any_op& operation) = 0;
  /// On a GPU as one graph, where their kernels may overlap.
  virtual void run_together(const std::vector<any_op>& operations) = 0;

  bool gpu() const { return processor().gpu(); }
};

void on_each_instruction_set(void (*check)(device&));
void on_the_gpu(void (*check)(device&));

/// Defines the cases cpu/NAME and gpu/NAME from one body, which sees `device& on`.
#define MORAINE_OP_TEST(NAME)                                           \
  static void check_##NAME(device& on);                                 \
  BOOST_AUTO_TEST_SUITE(cpu)                                            \
  BOOST_AUTO_TEST_CASE(NAME) { on_each_instruction_set(check_##NAME); } \
  BOOST_AUTO_TEST_SUITE_END()                                           \
  BOOST_AUTO_TEST_SUITE(gpu)                                            \
  BOOST_AUTO_TEST_CASE(NAME) { on_the_gpu(check_##NAME); }              \
  BOOST_AUTO_TEST_SUITE_END()                                           \
  static void check_##NAME(device& on)

/// The same for operations that only the GPU has.
#define MORAINE_GPU_OP_TEST(NAME)                          \
  static void check_##NAME(device& on);                    \
  BOOST_AUTO_TEST_SUITE(gpu)                               \
  BOOST_AUTO_TEST_CASE(NAME) { on_the_gpu(check_##NAME); } \
  BOOST_AUTO_TEST_SUITE_END()                              \
  static void check_##NAME(device& on)

/// Which forms of `activations` exist.
struct forms {
  bool values = false, bf16 = false, codes = false;

  friend std::ostream& operator<<(std::ostream& out, forms f) {
    return out << " into" << (f.values ? " values" : "") << (f.bf16 ? " bf16" : "") << (f.codes ? " codes" : "");
  }
};

inline constexpr std::array<forms, 4> output_forms{
    {{true, true, true}, {.values = true}, {.bf16 = true}, {.codes = true}}};

/// Owns the buffers of a run, each in an allocation of its own. A failed check reports its worst element and goes on.
class trial {
 public:
  /// `what` names the operation and its parameters.
  trial(device& on, std::string what) : on_(on), what_(std::move(what)) {}

  /// Null for an empty vector.
  template <class T>
  T* put(const std::vector<T>& values) {
    return static_cast<T*>(upload(static_cast<const void*>(values.data()), values.size() * sizeof(T)));
  }

  /// Reads as NaN in every float type, and as neither an index nor -1 in integers.
  template <class T>
  T* poisoned(std::size_t count) {
    return reinterpret_cast<T*>(put(std::vector<std::uint16_t>(ceil_div<std::size_t>(count * sizeof(T), 2), poison)));
  }
  static constexpr std::uint16_t poison = 0xfffe;

  activations output(int rows, int columns, forms wanted);

  /// Adds a poisoned workspace to an operation that takes one.
  void run(any_op operation);

  /// A whole buffer of this trial.
  template <class T>
  std::vector<T> get(const T* buffer) {
    std::vector<T> values(buffers_.at(buffer).bytes / sizeof(T));
    transfer(values.data(), buffer, values.size() * sizeof(T));
    return values;
  }

  /// `width` splits an index into row and column for the report.
  void expect(const char* name, const float* got, const expectation& expected, std::int64_t width);
  void expect(const char* name, const std::int32_t* got, const std::vector<std::int32_t>& expected, std::int64_t width);
  void expect_f16(const char* name, const std::uint16_t* got, expectation expected, std::int64_t width);
  void expect(const activations& got, const expectation& expected);

  /// The same for results that are already on the host.
  void compare(const char* name, std::span<const float> got, const expectation& expected, std::int64_t width);

  void require(bool holds, const std::string& otherwise);

 private:
  struct buffer {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes;
  };

  void* upload(const void* from, std::size_t bytes);
  void transfer(void* to, const void* from, std::size_t bytes);
  void expect_codes(const activations& got, const expectation& expected);

  device& on_;
  std::string what_;
  std::map<const void*, buffer> buffers_;
};

}  // namespace moraine::test
