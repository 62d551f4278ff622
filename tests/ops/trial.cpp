#include "ops/trial.hpp"

#include <iomanip>
#include <numeric>

#include "moraine/cpu/backend.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/cuda/backend.hpp"
#endif

namespace moraine::test {
namespace {

template <backend Backend>
class device_for final : public device {
 public:
  template <class... Arguments>
  explicit device_for(std::string name, Arguments... arguments) : name_(std::move(name)), backend_(arguments...) {}

  std::string name() const override { return name_; }
  target processor() const override { return target_; }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return Backend::allocate(bytes); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    backend_.copy(to, from, bytes);
    backend_.wait();
  }

  std::size_t workspace_bytes(const any_op& operation) override {
    if constexpr (offloading_backend<Backend>) {
      if (const auto* read = std::get_if<op::read_streams>(&operation)) return backend_.workspace_bytes(*read);
      if (const auto* span = std::get_if<op::delta_span>(&operation)) return backend_.workspace_bytes(*span);
    }
    return backend_.workspace_bytes(std::get<op::attend>(operation));
  }

  void run(const any_op& operation) override {
    std::visit([this](const auto& each) { this->start(each); }, operation);
  }

  void run_together(const std::vector<any_op>& operations) override {
    const auto all = [&] {
      for (const any_op& each : operations) run(each);
    };
    if constexpr (offloading_backend<Backend>) {
      const auto graph = backend_.capture(all);
      backend_.launch(graph);
      backend_.wait();
    } else {
      all();
    }
  }

 private:
  template <class Op>
  void start(const Op& operation) {
    if constexpr (requires { backend_.run(operation); }) {
      backend_.run(operation);
    } else {
      BOOST_FAIL(name_ << " lacks this operation");
    }
  }

  std::string name_;
  Backend backend_;
  target target_ = backend_.processor();
};

/// The error as a multiple of its bound. Infinite for a number in place of NaN, and the reverse.
double excess(float got, approx expected) {
  constexpr double endless = std::numeric_limits<double>::infinity();
  if (std::isnan(expected.value)) return std::isnan(got) ? 0 : endless;
  if (!std::isfinite(got)) return endless;
  return got == expected.value ? 0 : std::abs(got - expected.value) / expected.error;
}

std::vector<float> widened(const std::vector<std::uint16_t>& bits, float (*widen)(std::uint32_t)) {
  std::vector<float> values(bits.size());
  std::ranges::transform(bits, values.begin(), widen);
  return values;
}

}  // namespace

void on_each_instruction_set(void (*check)(device&)) {
  using enum detail::cpu::instruction_set;
  for (const auto set : {portable, avx2, avx_vnni, avx512_vnni}) {
    if (!detail::cpu::supported(set)) continue;
    device_for<detail::cpu::backend> processor(detail::cpu::name_of(set), 3,
                                               set);  // Three threads divide nothing evenly.
    check(processor);
  }
}

void on_the_gpu([[maybe_unused]] void (*check)(device&)) {
#ifdef MORAINE_WITH_CUDA
  device_for<cuda::backend> card("GPU", 0);
  check(card);
#else
  BOOST_FAIL("this build has no CUDA backend");
#endif
}

void trial::require(bool holds, const std::string& otherwise) {
  BOOST_CHECK_MESSAGE(holds, on_.name() << " " << what_ << ": " << otherwise);
}

void trial::transfer(void* to, const void* from, std::size_t bytes) {
  try {
    on_.copy(to, from, bytes);
  } catch (const std::exception& fault) {
    BOOST_FAIL(on_.name() << " " << what_ << ": " << fault.what());  // A faulted GPU runs nothing more.
  }
}

void* trial::upload(const void* from, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const auto memory = on_.allocate(bytes);
  buffers_[memory.get()] = {memory, bytes};
  transfer(memory.get(), from, bytes);
  return memory.get();
}

activations trial::output(int rows, int columns, forms wanted) {
  const std::size_t count = at(rows, columns);
  return {rows,
          columns,
          poisoned<float>(wanted.values ? count : 0),
          poisoned<std::uint16_t>(wanted.bf16 ? count : 0),
          poisoned<std::int8_t>(wanted.codes ? count : 0),
          poisoned<group_scale>(wanted.codes ? count / group_size : 0)};
}

void trial::run(any_op operation) {
  try {
    const auto workspace = [&] { return poisoned<std::byte>(on_.workspace_bytes(operation)); };
    if (auto* attend = std::get_if<op::attend>(&operation)) attend->workspace = workspace();
    if (auto* span = std::get_if<op::delta_span>(&operation)) span->workspace = workspace();
    if (auto* read = std::get_if<op::read_streams>(&operation)) read->workspace = workspace();
    on_.run(operation);
  } catch (const std::exception& refusal) {
    require(false, refusal.what());
  }
}

void trial::compare(const char* name, std::span<const float> got, const expectation& expected, std::int64_t width) {
  BOOST_REQUIRE_EQUAL(got.size(), expected.size());
  std::int64_t wrong = 0, first = 0, worst = 0;
  double most = 0;
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    const double over = excess(got[i], expected[i]);
    if (!(over <= 1) && wrong++ == 0) first = i;
    if (over > most) most = over, worst = i;
  }
  BOOST_TEST_MESSAGE(on_.name() << " " << what_ << ": " << name << " uses " << most << " of its bound");
  require(wrong == 0,
          message(std::setprecision(8), name, " has ", wrong, " of ", got.size(), " wrong from (", first / width, ", ",
                  first % width, "); worst (", worst / width, ", ", worst % width, ") got ", got[worst], " expected ",
                  expected[worst].value, " bound ", std::setprecision(3), expected[worst].error));
}

void trial::expect(const char* name, const float* got, const expectation& expected, std::int64_t width) {
  compare(name, get(got), expected, width);
}

void trial::expect(const char* name, const std::int32_t* got, const std::vector<std::int32_t>& expected,
                   std::int64_t width) {
  const auto numbers = get(got);
  compare(name, std::vector<float>(numbers.begin(), numbers.end()), {expected.begin(), expected.end()}, width);
}

void trial::expect_f16(const char* name, const std::uint16_t* got, expectation expected, std::int64_t width) {
  constexpr double largest = 65504, least_step = 0x1p-24;
  for (approx& each : expected) {
    each.value = std::clamp(each.value, -largest, largest);
    each.error += std::max((std::abs(each.value) + each.error) * f16_rounding, least_step / 2);
  }
  compare(name, widened(get(got), from_f16), expected, width);
}

void trial::expect(const activations& got, const expectation& expected) {
  expectation source = expected;
  if (got.values) {  // The other forms are then held to these very values.
    const auto values = get(got.values);
    compare("values", values, expected, got.columns);
    source.assign(values.begin(), values.end());
  }
  if (got.codes) expect_codes(got, source);
  if (!got.bf16) return;
  for (approx& each : source) {
    each = got.values ? approx(from_bf16(to_bf16(each.value)), underflow)
                      : approx(each.value, each.error + (std::abs(each.value) + each.error) * bf16_rounding);
  }
  compare("bf16", widened(get(got.bf16), from_bf16), source, got.columns);
}

void trial::expect_codes(const activations& got, const expectation& expected) {
  const auto codes = get(got.codes);
  const auto groups = get(got.scales);
  std::vector<float> values, scales, sums;
  expectation true_values = expected, true_scales, true_sums;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const auto group = std::span(true_values).subspan(g * group_size, group_size);
    const std::int8_t* own = &codes[g * group_size];
    const float scale = groups[g].scale;
    const bool skipped = std::isnan(group[0].value);
    double largest = 0, doubt = 0;
    for (int i = 0; i < group_size; ++i) {
      largest = std::max(largest, std::abs(group[i].value));
      doubt = std::max(doubt, group[i].error);
      // Half a step, and the roundings of the scale and its inverse on a code of up to 127.
      group[i].error += scale * (0.5 + 127 * 4 * ulp) + group_scale::least_magnitude;
      const bool overwritten = skipped && own[i] != static_cast<std::int8_t>(poison >> (i % 2 * 8));
      values.push_back(overwritten ? own[i] : scale * own[i]);
    }
    scales.push_back(scale);
    true_scales.push_back(skipped ? untouched : rounded(largest / 127, (doubt + group_scale::least_magnitude) / 127));
    for (const int half : {0, 1}) {
      sums.push_back(groups[g].sums[half]);
      true_sums.emplace_back(skipped ? static_cast<std::int16_t>(poison)
                                     : std::accumulate(own + 16 * half, own + 16 * half + 16, 0));
    }
  }
  compare("scale * code", values, true_values, got.columns);
  compare("scales", scales, true_scales, got.columns / group_size);
  compare("sums of codes", sums, true_sums, got.columns / 16);
}

}  // namespace moraine::test
