// Drafts must change nothing but the speed.
#include "model/variants.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/engine/schedule/generation_job.hpp"
#include "moraine/engine/schedule/scheduler.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/model/config.hpp"

namespace moraine::test {
namespace {

using tokens = std::vector<token>;

const tiny_model head_file{"qwen4exp-tiny-mtp", "mtp-qwen4exp-tiny-q8_0.gguf", {}};

/// The fixture's head with its matrices in F32, so that activations are not rounded to 8 bits.
struct widened_head : variant {
  widened_head() : variant(head_file) {
    for (auto& [name, each] : tensors) {
      if (each.header.format != format_id::q8_0) continue;
      std::vector<float> values(each.bytes.size() / 34 * 32);
      decode(format_id::q8_0, reinterpret_cast<const std::byte*>(each.bytes.data()), values);
      each = {each.header, gguf_encode(values).bytes};
      each.header.format = format_id::f32;
    }
  }

  std::filesystem::path path() const {
    const tiny_model written = write("mtp-wide.gguf");
    return written.folder / written.file;
  }
};

/// The head's logits for each of the guesses in turn, the first being the sequence's next token.
std::vector<float> head_logits(runner& model, int sequence, const tokens& forced) {
  std::vector<float> all;
  std::size_t done = 0;
  model.draft(std::array{sequence}, std::span(forced).first(1), static_cast<int>(forced.size()),
              [&](std::span<const float> logits, std::span<token> guesses) {
                all.insert(all.end(), logits.begin(), logits.end());
                guesses[0] = forced[++done % forced.size()];
                return true;
              });
  return all;
}

/// A run of `rows` tokens of which only the first `kept` are the text's.
struct attempt {
  reader& by;
  int rows, kept;
};

void try_runs(session& s, std::initializer_list<attempt> runs, bool judged = true) {
  std::deque<tokens> texts;
  std::vector<segment> segments;
  for (const auto& [by, rows, kept] : runs) {
    auto& text = texts.emplace_back(rows, 17 + rows);
    std::copy_n(by.text->tokens.begin() + by.position, kept, text.begin());
    segments.push_back({by.sequence, text, rows, {}, rows > 1});
  }
  step_hooks hooks;
  hooks.kept = [&](int index) { return runs.begin()[index].kept; };
  hooks.logits = [&](int index, int row, std::span<const float> logits) {
    const auto& [by, rows, kept] = runs.begin()[index];
    const int position = by.position + row;
    if (judged && row < kept) by.errors.add(position, logits, &by.text->logits[position * logits.size()], 0.04);
  };
  BOOST_REQUIRE(s.engine().step(segments, hooks));
  for (const auto& each : runs) each.by.position += each.kept;
}

void reject_everywhere(session& s) {
  s.scenario = "rejections";
  reader first = s.open(s.samples[0]), second = s.open(s.samples[0]), third = s.open(s.samples[0]);
  s.read(first, {1}, 1);
  s.read(second, {50}, 50);
  s.read(third, {3}, 3);
  for (int rows = 2; rows <= max_step_rows; ++rows) {
    for (int kept = 1; kept <= rows && kept <= first.left(); ++kept) {
      if (s.chosen.draft_head) head_logits(s.engine(), first.sequence, tokens(rows, 5));
      try_runs(s, {{first, rows, kept}});
    }
  }
  reader fourth = s.open(s.samples[0]);
  s.read(fourth, {2}, 2);
  for (int round = 0; round < 12; ++round)
    try_runs(s, {{second, 4, 1 + round % 4}, {third, 1, 1}, {fourth, 3, 1 + round % 3}});
  s.read(second, {13}, 13);
  for (const reader* each : {&first, &second, &third, &fourth}) s.finish(*each);
}

/// The text reaches the head's cache in spans, in steps, and in runs that are partly taken back.
void follow_the_fixture(session& s, tolerance limit) {
  s.scenario = "the head";
  sample text{"draft", fixture("qwen4exp-tiny-mtp/draft")};
  text.tokens.insert(text.tokens.begin(), 34);
  const int vocabulary = s.chosen.vocabulary;
  differences errors;
  reader r = s.open(text), other = s.open(s.samples[0]);
  s.read(other, {9}, 9);
  const auto judge = [&] {
    const std::array next{s.samples[0].tokens[other.position], text.tokens[r.position]};
    s.engine().draft(std::array{other.sequence, r.sequence}, next, 1, [&](auto logits, auto /*guesses*/) {
      errors.add(r.position - 1, logits.subspan(vocabulary), &text.logits[at(r.position - 1, vocabulary)], limit.worst);
      return false;
    });
    head_logits(s.engine(), r.sequence, {1, 2, 3, 4, 5});  // Wrong entries, which must leave no trace.
  };
  for (const int count : {1, 2, 19}) {
    s.logits_of(r.sequence, std::span(text.tokens).subspan(r.position, count), {count});
    r.position += count;
    judge();
  }
  for (int round = 0; r.left() > 3; ++round, judge())
    try_runs(s, {{other, 3, 1 + round % 2}, {r, 1 + round % 4 + round % 2, 1 + round % 4 % 3}}, false);
  errors.check(s.where(), limit);
  s.engine().close(r.sequence);
  s.engine().close(other.sequence);
}

std::vector<setting> places(int device) {
  std::vector<setting> all{{.device = device},
                           {.device = device, .vram = share::some, .ram = share::some, .batch = 5, .span = 50},
                           {.device = device, .then = {{2, device}}},
                           {.device = device, .checks = {.separate_buffers = true}}};
  if (device == cpu_device) return all;
  all.push_back({.device = device, .vram = share::some});
  all.push_back({.device = device, .kv_resident = 64});
  all.push_back({.device = cpu_device, .vram = share::two, .then = {{3, device}}});
  return all;
}

void check_head(int device) {
  const widened_head wide;
  const auto path = wide.path();
  for (setting how : places(device)) {
    how.draft_head = path;
    with_session(qwen4exp, how, [](session& s) { follow_the_fixture(s, f16_arithmetic); });
  }
  with_session(qwen4exp, {.device = device, .draft_head = tiny_draft_head()},
               [](session& s) { follow_the_fixture(s, eight_bit_activations); });
}

/// Without the hidden half of `eh_proj` an entry depends on its token alone. Later steps must then give what first
/// steps give after the model has read the guesses.
void check_later_steps(int device) {
  widened_head blind;
  std::string& rows = blind.tensors.at("blk.4.nextn.eh_proj.weight").bytes;
  constexpr std::size_t half = 256 * sizeof(float);
  for (std::size_t start = half; start < rows.size(); start += 2 * half) rows.replace(start, half, half, '\0');
  with_session(qwen4exp, {.device = device, .draft_head = blind.path()}, [](session& s) {
    reader r = s.open(s.samples[0]);
    s.read(r, {61}, 61);
    const tokens next(r.text->tokens.begin() + 61, r.text->tokens.begin() + 68);
    const auto chained = head_logits(s.engine(), r.sequence, next);
    differences errors;
    for (int step = 0; step < std::ssize(next); ++step, s.read(r, {1}, 1))
      errors.add(step, head_logits(s.engine(), r.sequence, {next[step]}), &chained[at(step, s.chosen.vocabulary)],
                 0.04);
    errors.check(s.where(), f16_arithmetic);
  });
}

/// While a text keeps to the common tokens, the head scores only those, and gives them the same logits.
void check_common_tokens(int device) {
  constexpr int common = 64;
  const auto logits_after = [&](const tokens& text, int common_tokens) {
    std::vector<float> logits;
    const setting how{.device = device, .checks = {.common_tokens = common_tokens}, .draft_head = tiny_draft_head()};
    with_session(qwen4exp, how, [&](session& s) {
      const int sequence = s.open(s.samples[0]).sequence;
      s.logits_of(sequence, text, {static_cast<int>(text.size())});
      logits = head_logits(s.engine(), sequence, {7});
    });
    return logits;
  };
  tokens text(40);
  std::iota(text.begin(), text.end(), 10);
  text[2] = text[3] = text[4] = text[30] = text[31] = common;  // Only the last two are among the last 32.
  const auto all = logits_after(text, 0);
  if (all.empty()) return;
  BOOST_TEST(logits_after(text, common) == std::vector(all.begin(), all.begin() + common));
  text[32] = common;
  BOOST_TEST(logits_after(text, common) == logits_after(text, 0));
}

/// Qwen3.5 has its head in the model's file, after the last layer. This one is a copy of that layer.
struct model_with_own_head : variant {
  model_with_own_head() : variant(qwen35moe) {
    set("block_count", std::uint32_t{5});
    set("nextn_predict_layers", std::uint32_t{1});
    const auto add = [&](const std::string& name, stored_tensor copy) {
      copy.header.name = "blk.4." + name;
      tensors[copy.header.name] = copy;
    };
    for (const auto& [name, each] : std::map(tensors)) {
      if (name.starts_with("blk.3.")) add(name.substr(6), each);
    }
    for (const char* name : {"nextn.enorm.weight", "nextn.hnorm.weight"}) add(name, tensors.at("output_norm.weight"));
    stored_tensor joining = tensors.at("output.weight");
    joining.header.shape = {256, 128, 1, 1};
    joining.bytes.resize(std::size_t{256} * 128 * 2);
    add("nextn.eh_proj.weight", joining);
  }
};

void check_rejections(int device) {
  for (setting how : places(device)) {
    how.draft_head = tiny_draft_head();
    with_session(qwen4exp, how, reject_everywhere);
  }
  for (const tiny_model* model : {&qwen4exp, &qwen35, &qwen3}) with_session(*model, {device}, reject_everywhere);
  const model_with_own_head own;
  const tiny_model written = own.write("own.gguf");
  with_session(qwen35moe, {.device = device, .draft_head = written.folder / written.file}, reject_everywhere);
}

/// Runs the real head, but has it guess the token that follows in a text. Every `wrong_every`th guess is wrong.
class prompted_runner final : public runner {
 public:
  prompted_runner(std::unique_ptr<runner> real, const tokens& text, const int& wrong_every)
      : real_(std::move(real)), text_(text), wrong_every_(wrong_every) {}

  int open() override { return real_->open(); }
  void close(int sequence) override { real_->close(sequence); }
  bool step(std::span<const segment> segments, const step_hooks& hooks) override {
    return real_->step(segments, hooks);
  }
  sequence_memory* memory() override { return real_->memory(); }
  draft_support drafting() const override { return real_->drafting(); }

  void draft(std::span<const int> sequences, std::span<const token> next, int most,
             const draft_chooser& choose) override {
    real_->draft(sequences, next, most, [&](std::span<const float> real, std::span<token> guesses) {
      std::vector<float> logits(real.size());
      for (std::size_t i = 0; i < guesses.size(); ++i) {
        const auto found = std::find(text_.begin(), text_.end() - 1, guesses[i]);
        const bool right = ++guessed_ % wrong_every_ != 0 && found != text_.end() - 1;
        logits[i * real.size() / guesses.size() + (right ? found[1] : 0)] = 1;
      }
      return choose(logits, guesses);
    });
  }

 private:
  std::unique_ptr<runner> real_;
  const tokens& text_;
  const int& wrong_every_;
  int guessed_ = 0;
};

struct answer {
  tokens ids;
  std::string text;
  summary totals;
};

/// Real requests, on an engine that takes a fixed number of drafts a step.
class answering {
 public:
  answering(int device, int drafts)
      : session_(qwen4exp, {.device = device, .checks = {.drafts = drafts}, .draft_head = tiny_draft_head()}),
        vocabulary_(session_.file().meta()) {
    session_.load();
    if (drafts == 0) session_.chosen.draft_window = 1;
    jobs_.emplace([&] {
      return loaded_model{session_.chosen,
                          std::make_unique<prompted_runner>(session_.another_runner(), told, wrong_every)};
    });
  }

  tokens told{0, 0};
  int wrong_every = 1000;

  session& plain() { return session_; }
  engine_status status() const { return jobs_->status(); }

  generation start(const tokens& prompt, const request& wanted) {
    auto work = std::make_unique<generation_job>(encoded_prompt{prompt}, wanted,
                                                 sampling_values{.temperature = 0, .top_p = 1, .min_p = 0}, vocabulary_,
                                                 session_.chosen);
    generation events = work->reader();
    jobs_->submit(std::move(work));
    return events;
  }

  static answer finish(generation events) {
    answer all;
    while (const auto next = events.next()) {
      if (const auto* piece = std::get_if<delta>(&*next)) {
        all.ids.push_back(piece->id);
        all.text += piece->content;
      } else {
        all.totals = std::get<summary>(*next);
      }
    }
    return all;
  }

  answer ask(const tokens& prompt, const request& wanted) { return finish(start(prompt, wanted)); }

 private:
  session session_;
  tokenizer vocabulary_;
  std::optional<scheduler> jobs_;
};

/// Token n of the answer must be in the n-th of 3 ranges, which spell letters and signs.
struct taking_turns final : constraint {
  void mask(std::span<std::uint32_t> allowed) override {
    std::ranges::fill(allowed, 0);
    allowed[drawn % 3] = 0x3fff'ffff;
  }
  void accept(token /*drawn*/) override { ++drawn; }

  int drawn = 0;
};

const tokens prompt{40, 41, 97, 200, 31, 7, 150};

void check_answers(int device) {
  answering plain(device, 0), drafting(device, 7);
  const request greedy{.max_tokens = 24, .ignore_eos = true};
  drafting.told = plain.ask(prompt, greedy).ids;
  for (drafting.wrong_every = 1; drafting.wrong_every <= 9; ++drafting.wrong_every)
    BOOST_TEST(drafting.ask(prompt, greedy).ids == drafting.told, "wrong every " << drafting.wrong_every);
  const engine_status counted = drafting.status();
  BOOST_TEST(counted.answer_tokens == 9 * 24U);
  BOOST_TEST(counted.answer_tokens == 9 + counted.windows + counted.accepted_drafts);
  BOOST_TEST((counted.accepted_drafts > 50U && counted.drafted_tokens == counted.window_rows - counted.windows));

  std::vector<generation> together;
  together.reserve(3);
  for (int i = 0; i < 3; ++i) together.push_back(drafting.start(prompt, greedy));
  for (auto& each : together) BOOST_TEST(answering::finish(std::move(each)).ids == drafting.told);

  // An end inside a run of right drafts discards those after it, so the next turn goes on from that very state.
  const auto constrained = [](std::vector<std::string> stop) {
    return request{.max_tokens = 12, .stop = std::move(stop), .constraint = std::make_shared<taking_turns>()};
  };
  const answer whole = plain.ask(prompt, constrained({}));
  drafting.told = whole.ids;
  drafting.wrong_every = 1000;
  for (std::size_t start = 0; start + 2 <= whole.text.size(); ++start) {
    const answer expected = plain.ask(prompt, constrained({whole.text.substr(start, 2)}));
    const answer got = drafting.ask(prompt, constrained({whole.text.substr(start, 2)}));
    BOOST_TEST(
        (got.ids == expected.ids && got.text == expected.text && got.totals.reason == finish_reason::stop_string));
    BOOST_TEST(got.totals.answer_tokens == expected.totals.answer_tokens);
    tokens longer = prompt;
    longer.insert(longer.end(), got.ids.begin(), got.ids.end());
    const answer next = drafting.ask(longer, {.max_tokens = 2});
    BOOST_TEST(next.totals.cached_tokens == std::ssize(longer) - 1);
    BOOST_TEST(next.ids == plain.ask(longer, {.max_tokens = 2}).ids);
  }
}

/// Three tokens from the best two of each step. The drafts are always the likeliest, which must not favour them.
void check_distribution(int device) {
  constexpr int trials = 400;
  constexpr float temperature = 1.5F;
  answering drafting(device, 2);
  std::map<tokens, double> chances{{{}, 1}};
  for (int step = 0; step < 3; ++step) {
    for (const auto& [start, chance] : std::exchange(chances, {})) {
      tokens text = prompt;
      text.insert(text.end(), start.begin(), start.end());
      const auto logits = drafting.plain().logits_of(text, {16});
      std::vector<candidate> best;
      select_highest(std::span(logits).last(logits.size() / text.size()), 2, best);
      for (int i = 0; i < 2; ++i) {
        tokens longer = start;
        longer.push_back(best[i].id);
        chances[longer] = chance / (1 + std::exp((best[1 - i].score - best[i].score) / temperature));
      }
    }
  }
  drafting.told = drafting.ask(prompt, {.max_tokens = 3, .ignore_eos = true}).ids;
  std::map<tokens, int> counts;
  for (int seed = 0; seed < trials; ++seed) {
    const sampling how{.temperature = temperature, .top_k = 2, .seed = seed};
    ++counts[drafting.ask(prompt, {.sampling = how, .max_tokens = 3, .ignore_eos = true}).ids];
  }
  double chi_square = 0;
  for (const auto& [text, chance] : chances)
    chi_square += std::pow(counts[text] - trials * chance, 2) / (trials * chance);
  BOOST_TEST(counts.size() == 8U);
  BOOST_TEST(chi_square < 24.3);  // One in 1,000, with 7 degrees of freedom.
  BOOST_TEST((drafting.status().accepted_drafts > trials / 8U && drafting.status().accepted_drafts < trials * 3U / 4));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)
BOOST_AUTO_TEST_SUITE(drafts)
BOOST_AUTO_TEST_CASE(the_head_matches_its_fixture) { check_head(cpu_device); }
BOOST_AUTO_TEST_CASE(later_steps_of_the_head) { check_later_steps(cpu_device); }
BOOST_AUTO_TEST_CASE(the_head_scores_common_tokens) { check_common_tokens(cpu_device); }
BOOST_AUTO_TEST_CASE(rejections_at_every_position) { check_rejections(cpu_device); }
BOOST_AUTO_TEST_CASE(answers_stay_the_same) { check_answers(cpu_device); }
BOOST_AUTO_TEST_CASE(sampling_keeps_its_distribution) { check_distribution(cpu_device); }

BOOST_AUTO_TEST_CASE(a_head_is_found_named_or_refused) {
  const scratch_folder folder;
  const auto model = folder / "model.gguf", other = fixture("qwen35moe-tiny") / qwen35moe.file;
  copy_file(fixture("qwen4exp-tiny") / qwen4exp.file, model);
  const auto has_head = [](const std::filesystem::path& path, const std::optional<std::filesystem::path>& named) {
    gguf::model file(path);
    add_draft_head(file, named);
    moraine::check_model(file);
    return with_draft_head(read_config(file), file).has_value();
  };
  write_file(folder / "mtp-cut.gguf", read_file(tiny_draft_head()).substr(0, 100'000));
  copy_file(other, folder / "mtp-other.gguf");
  BOOST_TEST((!has_head(model, {}) && has_head(model, tiny_draft_head())));
  check_refused<damaged_file>([&] { has_head(model, folder / "mtp-cut.gguf"); }, {"mtp-cut.gguf"});
  check_refused<unsupported>([&] { has_head(model, other); }, {qwen35moe.file, "not a draft head"});
  check_refused<unsupported>([&] { has_head(other, tiny_draft_head()); }, {head_file.file, "not a draft head"});
  widened_head lacking;
  lacking.tensors.erase("blk.4.attn_v.weight");
  check_refused<damaged_file>([&] { has_head(model, lacking.path()); }, {"mtp-wide.gguf", "blk.4.attn_v.weight"});
  const model_with_own_head own;
  const tiny_model written = own.write("own.gguf");
  BOOST_TEST(has_head(written.folder / written.file, {}));

  copy_file(tiny_draft_head(), folder / "mtp-tiny.gguf");
  const auto planned = [&](wishes wanted) {
    wanted.devices = {cpu_device};
    wanted.context = 256;
    const plan p = engine({.model = model, .wishes = wanted}).plan();
    return std::pair{p.draft_head, p.draft_window > 1};
  };
  BOOST_CHECK(planned({}) == std::pair(true, true));
  BOOST_CHECK(planned({.draft_head = false}) == std::pair(false, true));
  BOOST_CHECK(planned({.drafts = false}) == std::pair(false, false));
  BOOST_CHECK(planned({.deterministic = true}) == std::pair(false, false));
}
BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_SUITE(drafts)
BOOST_AUTO_TEST_CASE(the_head_matches_its_fixture) { check_head(0); }
BOOST_AUTO_TEST_CASE(later_steps_of_the_head) { check_later_steps(0); }
BOOST_AUTO_TEST_CASE(the_head_scores_common_tokens) { check_common_tokens(0); }
BOOST_AUTO_TEST_CASE(rejections_at_every_position) { check_rejections(0); }
BOOST_AUTO_TEST_CASE(answers_stay_the_same) { check_answers(0); }
BOOST_AUTO_TEST_CASE(sampling_keeps_its_distribution) { check_distribution(0); }
BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
