// A fixture model in a runner, and sequences whose logits are held to the fixture's.
#pragma once

#include <cmath>
#include <deque>

#include "moraine/convert/npy.hpp"
#include "moraine/engine/runner.hpp"
#include "moraine/gguf/model.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {

using namespace detail;

/// Against logits with a deviation of `logit_deviation`.
struct tolerance {
  double worst, rms;
};

inline constexpr tolerance f16_arithmetic{0.04, 0.005}, eight_bit_activations{0.7, 0.12};
inline constexpr double logit_deviation = 2.2;

struct tiny_model {
  std::string folder, file;
  std::vector<std::string> samples;  ///< The first has at least 100 tokens.
  tolerance limit = f16_arithmetic;
};

inline const tiny_model qwen4exp{"qwen4exp-tiny", "qwen4exp-tiny-f16.gguf", {"long", "short", "chat"}};
inline const tiny_model qwen4exp_mixed{
    "qwen4exp-tiny-mixed", "qwen4exp-tiny-mixed-00001-of-00002.gguf", {"long", "short"}, eight_bit_activations};
inline const tiny_model qwen35moe{"qwen35moe-tiny", "qwen35moe-tiny-f16.gguf", {"long", "short", "chat"}};
inline const tiny_model qwen35{"other-tiny", "qwen35-tiny-f16.gguf", {"qwen35"}};
inline const tiny_model qwen3moe{"other-tiny", "qwen3moe-tiny-f16.gguf", {"qwen3moe"}};
inline const tiny_model qwen3{"other-tiny", "qwen3-tiny-f16.gguf", {"qwen3"}};

struct sample {
  std::string name;
  std::filesystem::path stem;
  std::vector<token> tokens = array<std::int32_t>("tokens").values;
  std::vector<float> logits = array<float>("logits").values;

  template <class T>
  npy_array<T> array(const std::string& kind) const {
    return read_npy<T>(stem.string() + "." + kind + ".npy");
  }
};

/// The differences between rows of values and their references.
class differences {
 public:
  void add(int row, std::span<const float> got, const float* expected, double worst_allowed) {
    ++rows_;
    for (std::size_t i = 0; i < got.size(); ++i, ++count_) {
      const double error = std::isnan(got[i]) ? HUGE_VAL : std::abs(got[i] - expected[i]);
      squares_ += error * error;
      if (error > worst_allowed && first_wrong_ < 0) first_wrong_ = row;
      if (error <= worst_) continue;
      worst_ = error;
      where_ = message("(", row, ", ", i, ") got ", got[i], " expected ", expected[i]);
    }
  }

  void check(const std::string& what, tolerance limit) const {
    constexpr int enough_rows = 16;  // The limit on the RMS is for whole sequences, and single rows scatter around it.
    const double rms = std::sqrt(squares_ / std::max(count_, 1));
    const std::string report = message(what, ": worst ", worst_, " (limit ", limit.worst, ") at ", where_, "; RMS ",
                                       rms, " (limit ", limit.rms, "); first wrong row ", first_wrong_);
    BOOST_TEST_MESSAGE(report);
    BOOST_CHECK_MESSAGE(worst_ <= limit.worst && (rms <= limit.rms || rows_ < enough_rows), report);
  }

 private:
  double worst_ = 0, squares_ = 0;
  int rows_ = 0, count_ = 0, first_wrong_ = -1;
  std::string where_;
};

/// An open sequence on its way through a sample.
struct reader {
  int sequence;
  const sample* text;
  int position = 0;
  differences errors{};

  int left() const { return static_cast<int>(text->tokens.size()) - position; }
};

/// Some tokens for a reader. It takes fewer if its sample ends.
struct piece {
  reader& to;
  int count;
  int logit_rows = std::numeric_limits<int>::max();
  std::vector<std::pair<int, reader*>> saves{};  ///< After how many tokens, and into which empty reader.
};

enum class in_vram { all, some, two, none };

struct setting {
  int device = cpu_device;
  in_vram experts = in_vram::all;
  bool separate_buffers = false;
  int batch = 0, span = 0;  ///< 0 keeps the planner's.
};

class session {
 public:
  static constexpr int context = 1024, sequences = 4;

  session(const tiny_model& model, const setting& how)
      : model_(model), how_(how), file_(fixture(model.folder) / model.file), name_(model.file) {
    for (const auto& name : model.samples) samples.push_back({name, fixture(model.folder) / name});
  }

  std::deque<sample> samples;
  plan chosen;
  std::string scenario = "loading";

  void load() {
    const wishes wanted{.device = how_.device, .context = context, .threads = 2, .sequences = sequences};
    chosen = make_plan(file_, survey_machine(wanted), wanted);
    BOOST_REQUIRE(chosen.gpu.has_value() == (how_.device != cpu_device));
    const std::array slots{chosen.expert_slots, chosen.experts / 3, 2, 0};
    chosen.expert_slots = std::min(chosen.expert_slots, slots[static_cast<int>(how_.experts)]);
    if (how_.span != 0) chosen.span = how_.span;
    chosen.batch = std::min(how_.batch != 0 ? how_.batch : chosen.batch, chosen.span);
    chosen.separate_buffers = how_.separate_buffers;
    name_ = message(model_.file, chosen.gpu ? message(" slots ", chosen.expert_slots, "/", chosen.experts) : " CPU",
                    " batch ", chosen.batch, " span ", chosen.span, how_.separate_buffers ? " separate" : "");
    runner_ = load_runner(file_, chosen, {});
  }

  runner& engine() { return *runner_; }
  std::string where() const { return name_ + ", " + scenario; }

  reader open(const sample& text) { return {runner_->open(), &text}; }

  /// Closes the sequence and judges all the logits that it gave.
  void finish(const reader& done, const std::string& role = "") {
    runner_->close(done.sequence);
    done.errors.check(where() + ", " + done.text->name + role, model_.limit);
  }

  void step(std::initializer_list<piece> pieces, layer_probe* probe = nullptr) {
    std::vector<segment> segments;
    std::vector<reader*> readers;
    std::deque<std::vector<save_point>> saves;
    std::vector<std::pair<int, int>> due, seen;
    for (const piece& each : pieces) {
      const int count = std::min(each.count, each.to.left()), rows = std::min(each.logit_rows, count);
      if (count == 0) continue;
      saves.emplace_back();
      for (const auto& [after, copy] : each.saves) {
        saves.back().push_back({after, copy->sequence});
        copy->position = each.to.position + after;
      }
      for (int i = count - rows; i < count; ++i) due.emplace_back(segments.size(), i);
      segments.push_back(
          {each.to.sequence, std::span(each.to.text->tokens).subspan(each.to.position, count), rows, saves.back()});
      readers.push_back(&each.to);
    }
    if (segments.empty()) return;
    const auto take = [&](int segment, int index, std::span<const float> logits) {
      seen.emplace_back(segment, index);
      if (seen.size() > due.size() || seen.back() != due[seen.size() - 1]) return;
      reader& own = *readers[segment];
      BOOST_REQUIRE_EQUAL(logits.size() * own.text->tokens.size(), own.text->logits.size());
      const int row = own.position + index;
      own.errors.add(row, logits, &own.text->logits[row * logits.size()], model_.limit.worst);
    };
    BOOST_CHECK_MESSAGE(runner_->step(segments, {.logits = take, .probe = probe}), where() << ": the step gave up");
    BOOST_CHECK_MESSAGE(seen == due, where() << ": logits came for the wrong rows, or out of order");
    for (std::size_t s = 0; s < segments.size(); ++s) readers[s]->position += std::ssize(segments[s].tokens);
  }

  /// Reads on in steps of each size in turn, to the end or for `most` tokens.
  void read(reader& on, const std::vector<int>& sizes, int most = context) {
    const int end = on.position + std::min(most, on.left());
    for (std::size_t i = 0; on.position < end; ++i) {
      step({{on, std::min({sizes[i % sizes.size()], chosen.span, end - on.position})}});
    }
  }

  /// Appends tokens that belong to no sample, to leave other values in whatever memory the sequence owns.
  void scribble(int sequence, int count) {
    bool finite = true;
    const auto take = [&](int, int, std::span<const float> logits) {
      finite &= std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); });
    };
    while (count > 0) {
      std::vector<token> tokens(std::min(count, chosen.span));
      for (token& id : tokens) id = 37 * count-- % chosen.vocabulary;
      runner_->step(std::array{segment{sequence, tokens}}, {.logits = take});
    }
    BOOST_CHECK_MESSAGE(finite, where() << ": a logit is not finite");
  }

 private:
  const tiny_model& model_;
  setting how_;
  gguf::model file_;
  std::string name_;
  std::unique_ptr<runner> runner_;
};

}  // namespace moraine::test
