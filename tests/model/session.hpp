// A fixture model in a runner, and sequences whose logits are held to the fixture's.
#pragma once

#include <cmath>
#include <deque>
#include <random>

#include "moraine/convert/npy.hpp"
#include "moraine/core/mailbox.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/model/summary.hpp"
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
  std::filesystem::path folder;  ///< Among the fixtures, unless it is absolute.
  std::string file;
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
inline const tiny_model qwen3next{"qwen3next-tiny", "qwen3next-tiny-f16.gguf", {"qwen3next"}};
inline const tiny_model gpt_oss{"gpt-oss-tiny", "gpt-oss-tiny-mxfp4.gguf", {"gpt-oss"}, {0.25, 0.04}};
inline const tiny_model gemma4{"gemma4-tiny", "gemma4-tiny-f16.gguf", {"gemma4"}, {0.15, 0.02}};
/// It reads the tokens of `gemma4`, and has logits only for the last of them.
inline const tiny_model gemma4_dense{"gemma4-tiny", "gemma4-dense-tiny-f16.gguf", {}, gemma4.limit};

inline std::filesystem::path tiny_draft_head() { return fixture("qwen4exp-tiny-mtp/mtp-qwen4exp-tiny-q8_0.gguf"); }

struct sample {
  std::string name;
  std::filesystem::path stem;
  std::vector<token> tokens;
  std::vector<float> logits;

  /// Reads the files whose names begin with `files`.
  sample(std::string title, std::filesystem::path files)
      : name(std::move(title)),
        stem(std::move(files)),
        tokens(array<std::int32_t>("tokens").values),
        logits(array<float>("logits").values) {}

  /// Has no logits yet.
  sample(std::string title, std::vector<token> own) : name(std::move(title)), tokens(std::move(own)) {}

  template <class T>
  npy_array<T> array(const std::string& kind) const {
    return read_npy<T>(stem.string() + "." + kind + ".npy");
  }
};

/// For texts longer than the fixtures'.
inline std::vector<token> random_tokens(int count, int vocabulary) {
  std::mt19937 random(count);
  std::vector<token> tokens(count);
  for (token& id : tokens) id = static_cast<token>(random() % vocabulary);
  return tokens;
}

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

/// How many of a stage's experts a memory has slots for.
enum class share { all, some, two, none };

struct later_stage {
  int first_layer, device;
};

struct setting {
  int device = cpu_device;
  share vram = share::all, ram = share::all;
  int batch = 0, span = 0;  ///< 0 keeps the planner's.
  std::vector<later_stage> then{};
  kv_format kv = kv_format::f16;
  int kv_resident = 0;
  std::optional<double> yarn_factor{};
  bool deterministic = false;
  std::vector<int> ranking{};
  runner_checks checks{};
  std::optional<std::filesystem::path> draft_head{};
  int plain_tokens = 0;
  bool lends_pages = false;
};

inline const std::vector<int> odd_sizes{37, 2, 1, 9, 5, 3, 8, 7, 4, 6, 13, 65, 64};

/// Cuts a plan of one stage up as `how` says, and takes slots away.
inline std::vector<stage_plan> restage(const stage_plan& whole, const setting& how) {
  std::vector<later_stage> starts{{0, how.device}};
  starts.insert(starts.end(), how.then.begin(), how.then.end());
  std::vector<stage_plan> stages(starts.size(), whole);
  for (std::size_t s = 0; s < stages.size(); ++s) {
    stage_plan& stage = stages[s];
    if (starts[s].device == cpu_device) stage.gpu.reset();
    stage.plain_tokens = stage.gpu ? how.plain_tokens : 0;
    stage.first_layer = starts[s].first_layer;
    stage.layers = (s + 1 < starts.size() ? starts[s + 1].first_layer : whole.layers) - stage.first_layer;
    const int heads = how.draft_head && s + 1 == starts.size() ? 1 : 0;
    stage.experts = whole.experts / whole.layers * (stage.layers + heads);
    const std::array slots{stage.experts, stage.experts / 3, std::min(2, stage.experts), 0};
    stage.expert_slots = stage.gpu ? slots[static_cast<int>(how.vram)] : 0;
    stage.lent_slots = stage.gpu && how.lends_pages ? stage.experts - 1 - stage.expert_slots : 0;
    stage.ram_slots = stage.expert_slots < stage.experts ? slots[static_cast<int>(how.ram)] : 0;
  }
  return stages;
}

/// The choices that tell one test's plan from another's.
inline std::string in_brief(const plan& p) {
  std::string text;
  for (const stage_plan& stage : p.stages) {
    text += message(" [", stage.gpu ? "GPU" : "CPU", " from layer ", stage.first_layer, ", slots ", stage.expert_slots,
                    " VRAM ", stage.ram_slots, " RAM of ", stage.experts, stage.plain_tokens > 0 ? ", plain]" : "]");
  }
  constexpr std::array formats{"", " KV int8", " KV k8v4", " KV q4_0"};
  return message(text, " batch ", p.batch, " span ", p.span, formats[static_cast<int>(p.kv)],
                 p.kv_resident > 0 ? message(" KV resident ", p.kv_resident) : "",
                 p.deterministic ? " deterministic" : "", p.draft_head ? " draft head" : "");
}

class session {
 public:
  static constexpr int context = 1024, sequences = 4;

  session(const tiny_model& model, setting how)
      : model_(model), how_(std::move(how)), file_(fixture(model.folder.string()) / model.file), name_(model.file) {
    for (const auto& name : model.samples) samples.push_back({name, fixture(model.folder.string()) / name});
  }

  std::deque<sample> samples;
  plan chosen;
  std::string scenario = "loading";
  int planned_context = context, planned_sequences = sequences;

  void load() {
    int device = how_.device;
    for (const later_stage& each : how_.then) device = std::max(device, each.device);
    const wishes wanted{.devices = {device},
                        .context = planned_context,
                        .kv = how_.kv,
                        .yarn_factor = how_.yarn_factor,
                        .threads = 2,
                        .sequences = planned_sequences,
                        .deterministic = how_.deterministic,
                        .expert_ranking = how_.ranking};
    chosen = make_plan(file_, survey_machine(wanted), wanted);
    BOOST_REQUIRE(chosen.stages.size() == 1 && chosen.stages[0].gpu.has_value() == (device != cpu_device));
    chosen.stages = restage(chosen.stages[0], how_);
    if (how_.span != 0) chosen.span = how_.span;
    chosen.batch = std::min(how_.batch != 0 ? how_.batch : chosen.batch, chosen.span);
    chosen.kv_resident = how_.kv_resident;
    if (how_.draft_head) add_draft_head(file_, how_.draft_head);
    chosen.draft_head = how_.draft_head.has_value();
    chosen.draft_window = how_.deterministic ? 1 : max_step_rows;
    name_ = model_.file + in_brief(chosen) + (how_.checks.separate_buffers ? " separate" : "");
    runner_ = load_runner(file_, chosen, {}, how_.checks);
  }

  std::unique_ptr<runner> another_runner() const { return load_runner(file_, chosen, {}, how_.checks); }
  const gguf::model& file() const { return file_; }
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

  /// Appends tokens in steps of each size in turn, and returns all their logits unjudged.
  std::vector<float> logits_of(int sequence, std::span<const token> tokens, const std::vector<int>& sizes) {
    std::vector<float> all;
    const auto take = [&](int, int, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
    for (std::size_t i = 0; !tokens.empty(); ++i) {
      const int count = std::min({sizes[i % sizes.size()], chosen.span, static_cast<int>(tokens.size())});
      runner_->step(std::array{segment{sequence, tokens.first(count), count}}, {.logits = take});
      tokens = tokens.subspan(count);
    }
    return all;
  }

  /// The same for a sequence of their own.
  std::vector<float> logits_of(std::span<const token> tokens, const std::vector<int>& sizes) {
    const int sequence = runner_->open();
    auto all = logits_of(sequence, tokens, sizes);
    runner_->close(sequence);
    return all;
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

/// Loads a session and hands it to `body`. Whatever is thrown is reported with the plan.
template <class Body>
void with_session(const tiny_model& model, const setting& how, Body body) {
  session s(model, how);
  try {
    s.load();
    s.scenario = "loaded";
    body(s);
  } catch (const device_lost& fault) {
    BOOST_FAIL(s.where() << ": " << fault.what());
  } catch (const std::exception& fault) {
    BOOST_ERROR(s.where() << ": " << fault.what());
  }
}

}  // namespace moraine::test
