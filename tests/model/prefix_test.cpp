// Cached and batched requests must give the logits of a cold run alone, which are the fixtures'.
#include "model/session.hpp"
#include "moraine/engine/runner/sequence_memory.hpp"
#include "moraine/engine/schedule/scheduler.hpp"

namespace moraine::test {
namespace {

/// Reads a prompt, and then the rest of a text as if it were the answer. Keeps the logits.
class recital final : public job {
 public:
  struct result {
    int cached = 0;
    std::vector<float> logits;
  };

  recital(std::span<const token> text, int prompt, std::vector<int> boundaries, std::span<const media_range> media)
      : text_(text), prompt_(prompt), length_(prompt), boundaries_(std::move(boundaries)), media_(media) {}

  std::future<result> done() { return done_.get_future(); }

  std::span<const token> tokens() const override { return text_.first(length_); }
  std::span<const media_range> media() const override { return media_; }
  std::size_t first_row() const override { return prompt_ - 1; }
  std::span<const int> boundaries() const override { return boundaries_; }
  void start(int cached) override { result_.cached = cached; }
  void end(std::exception_ptr failure) override { failure ? done_.set_exception(failure) : done_.set_value(result_); }

  void accept(logit_view logits) override {
    result_.logits.insert(result_.logits.end(), logits.begin(), logits.end());
    length_ = std::min(length_ + 1, text_.size());
  }

 private:
  std::span<const token> text_;
  std::size_t prompt_, length_;
  std::vector<int> boundaries_;
  std::span<const media_range> media_;
  result result_;
  std::promise<result> done_;
};

/// Returns the logits of every token.
std::vector<float> read_all(session& s, int sequence, const prompt_view& text) {
  std::vector<float> all;
  const auto take = [&](int, int, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
  for (int done = 0; done < text.size(); done += s.chosen.span) {
    const prompt_view part = text.slice(done, s.chosen.span);
    const segment next{.sequence = sequence, .tokens = part.tokens, .logit_rows = part.size(), .media = text.media};
    s.engine().step(std::array{next}, {.logits = take});
  }
  return all;
}

class served {
 public:
  /// With a `length`, that is the context, and random tokens take the sample's place.
  served(const tiny_model& model, const setting& how, int sequences, std::vector<media_range> media = {},
         int length = 0)
      : media_(std::move(media)), limit_(model.limit), session_(model, how), text_(session_.samples[0]) {
    session_.planned_sequences = sequences;
    session_.planned_context = length > 0 ? length : 192;
    session_.load();
    session_.scenario = "served";
    if (length > 0) {
      text_.tokens = random_tokens(length, chosen().vocabulary);
      text_.logits = session_.logits_of(text_.tokens, {length});
      return;
    }
    // Quantized KV and media stray from the fixtures, so there the reference is this runner's cold run.
    if (how.kv == kv_format::f16 && media_.empty()) return;
    const int sequence = session_.engine().open();
    text_.logits = read_all(session_, sequence, {std::span(text_.tokens).first(100), media_});
    session_.engine().close(sequence);
  }

  void restart(const scheduler_options& options = {}) {
    jobs_.reset();
    jobs_.emplace(
        [&] { return loaded_model{session_.chosen, session_.another_runner(), identify(session_.file(), chosen())}; },
        options);
  }

  plan& chosen() { return session_.chosen; }
  engine_status status() const { return jobs_->status(); }

  std::future<recital::result> start(int prompt, int end, std::vector<int> boundaries = {}) {
    return submit(std::span(text_.tokens).first(end), prompt, std::move(boundaries));
  }

  /// Returns the tokens that came from the cache.
  int judge(std::future<recital::result> answer, int prompt, int end, const std::string& what) {
    const auto [cached, logits] = answer.get();
    const std::size_t width = chosen().vocabulary;
    BOOST_REQUIRE(logits.size() == (end - prompt + 1) * width);
    differences errors;
    for (int row = prompt - 1; row < end; ++row) {
      errors.add(row, std::span(logits).subspan((row - prompt + 1) * width, width), &text_.logits[row * width],
                 limit_.worst);
    }
    errors.check(session_.where() + ", " + what, limit_);
    return cached;
  }

  void check(int prompt, int end, int cached, const std::string& what, std::vector<int> boundaries = {}) {
    BOOST_TEST(judge(start(prompt, end, std::move(boundaries)), prompt, end, what) == cached, session_.where()
                                                                                                  << ", " << what);
  }

  /// Other tokens, so many that they take every page of the pool.
  std::future<recital::result> start_other(token seed, int prompt = 192) {
    auto& tokens = others_.emplace_back(192);
    for (int i = 0; i < 192; ++i) tokens[i] = (seed + 37 * i) % chosen().vocabulary;
    return submit(tokens, prompt, {});
  }

 private:
  std::future<recital::result> submit(std::span<const token> text, int prompt, std::vector<int> boundaries) {
    auto work = std::make_unique<recital>(text, prompt, std::move(boundaries), media_);
    auto done = work->done();
    jobs_->submit(std::move(work));
    return done;
  }

  std::vector<media_range> media_;
  tolerance limit_;
  session session_;
  sample& text_;
  std::deque<std::vector<token>> others_;
  std::optional<scheduler> jobs_;
};

void check_tiers(const tiny_model& model, const setting& how, const std::vector<media_range>& media = {}) {
  const scratch_folder folder;
  const scheduler_options options{.prefix_folder = folder.path(), .prefix_disk_bytes = gib};
  const auto saved = [&](int state_at, int prompt) { return &model == &qwen3 ? prompt - 1 : state_at; };
  served s(model, how, 1, media);
  s.restart(options);
  s.check(70, 75, 0, "cold", {33, 64, 67});
  s.check(88, 92, 75, "from the live sequence", {33, 64, 84});  // A token that cuts n-grams comes just before 84.
  s.check(86, 90, saved(84, 86), "from a state in RAM", {33, 64, 84});
  s.check(66, 70, saved(64, 66), "from the end of a page", {33, 64});
  for (const token seed : {1, 2}) s.start_other(seed).get();
  s.check(69, 90, saved(67, 69), "from pages in RAM", {33, 64, 67});
  s.restart(options);
  BOOST_TEST(s.status().prefixes_on_disk.entries > 0);
  s.check(94, 100, saved(92, 93), "from the disk", {33, 64, 92});

  if (how.draft_head) {
    s.chosen().draft_head = false;
    s.chosen().stages[0].experts = s.chosen().stages[0].experts / 5 * 4;
    s.chosen().stages[0].ram_slots = s.chosen().stages[0].ram_slots / 5 * 4;
  } else {
    s.chosen().yarn_factor = 1.001;
  }
  s.restart(options);
  BOOST_TEST(s.start(94, 94).get().cached == 0);
}

void check_batches(const tiny_model& model, const setting& how, const std::vector<media_range>& media = {}) {
  served s(model, how, 8, media);
  s.restart();
  std::vector<std::future<recital::result>> answers, others;
  for (int i = 0; i < 9; ++i) {
    answers.push_back(s.start(3 + 7 * i, 100 - i));
    if (i % 4 == 1) others.push_back(s.start_other(i, 40));  // These outgrow the pool, so some are parked.
  }
  for (int i = 0; i < 9; ++i) s.judge(std::move(answers[i]), 3 + 7 * i, 100 - i, message("batched, request ", i));
  for (auto& each : others) each.get();
}

void check_deterministic(int device) {
  served s(qwen4exp, {.device = device, .vram = share::some, .deterministic = true}, 3);
  s.restart();
  const auto alone = s.start(40, 100).get().logits;
  auto before = s.start_other(1, 30), second = s.start_other(2, 30), beside = s.start(40, 100);
  BOOST_CHECK(beside.get().logits == alone);
  before.get(), second.get();
}

/// The first layer's keys depend only on a token and its rope position. A grid of 5 x 16 takes 64 positions fewer than
/// it has tokens, so the pages after it must equal the pages before them in a text without it.
void check_rope_positions(session& s) {
  const std::vector<token> tokens(3 * page_tokens, 7);
  sequence_memory& memory = *s.engine().memory();
  const auto first_layer = [&](int sequence, int page) {
    std::vector<std::byte> bytes(memory.bytes().page);
    memory.read_page(memory.pages().pages_of(sequence)[page], bytes.data());
    memory.wait();
    bytes.resize(bytes.size() / s.chosen.stages[0].layers);
    return bytes;
  };
  const auto read = [&](std::vector<media_range> media) {
    const int sequence = s.engine().open();
    read_all(s, sequence, {tokens, media});
    return sequence;
  };
  const int plain = read({}), grid = read({{10, 80, 16}}), flat = read({{10, 80, 0}});
  BOOST_CHECK(first_layer(plain, 2) != first_layer(plain, 1));
  BOOST_CHECK(first_layer(grid, 2) == first_layer(plain, 1));
  BOOST_CHECK(first_layer(flat, 2) == first_layer(plain, 2));
}

/// A sequence that comes back from the cache may draft before it reads anything.
void check_drafts_after_media(session& s) {
  runner& model = s.engine();
  sequence_memory& memory = *model.memory();
  const std::vector<media_range> media{{5, 48, 8}};
  const auto tokens = std::span(s.samples[0].tokens).first(60);
  const auto drafted = [&](int sequence) {
    std::vector<float> row;
    model.draft(std::array{sequence}, tokens.last(1), 1, [&](logit_view logits, auto /*guesses*/) {
      row.assign(logits.begin(), logits.end());
      return false;
    });
    return row;
  };
  const int read = model.open();
  read_all(s, read, {tokens, media});
  std::vector<std::byte> state(memory.bytes().state);
  memory.read_state(read, 0, state);
  const auto restored = [&](const prompt_view& text) {
    const int sequence = model.open(), page = memory.pages().take();
    memory.copy_page(memory.pages().pages_of(read)[0], page);
    memory.adopt(sequence, text, std::array{page});
    memory.write_state(sequence, 0, state);
    memory.wait();
    return sequence;
  };
  const int with = restored({tokens, media}), without = restored({tokens});
  const auto expected = drafted(read);
  BOOST_CHECK(drafted(with) == expected);
  BOOST_CHECK(drafted(without) != expected);
}

void check_media(int device) {
  const std::vector<media_range> media{{2, 12, 4}, {28, 30, 6}};
  setting drafting{.device = device, .checks = {.drafts = 2}, .draft_head = tiny_draft_head()};
  // Media undo the margins that the fixture has in its top-k choices, and a GPU rounds spans otherwise than steps. So
  // there, only the model without such choices uses spans.
  if (device != cpu_device) drafting.batch = drafting.span = max_step_rows;
  with_session(qwen3, {device}, check_rope_positions);
  with_session(qwen4exp, {.device = device, .draft_head = tiny_draft_head()}, check_drafts_after_media);
  check_tiers(qwen3, {device}, media);
  check_tiers(qwen4exp, drafting, media);
  check_batches(qwen4exp, drafting, media);
}

void check_all_tiers(int device) {
  check_tiers(qwen4exp, {device});
  check_tiers(qwen3, {device});
  check_tiers(qwen35moe, {.device = device, .vram = share::some, .batch = 13, .span = 50});
  check_tiers(qwen4exp, {.device = device, .then = {{1, cpu_device}, {3, device}}});
  check_tiers(qwen4exp, {.device = device, .kv = kv_format::int8});
  // A GPU rounds spans otherwise than steps, which flips 4-bit codes even in a cold run. So these use steps alone.
  for (const kv_format kv : {kv_format::k8v4, kv_format::q4_0})
    check_tiers(qwen4exp, {.device = device, .batch = max_step_rows, .span = max_step_rows, .kv = kv});
  check_tiers(qwen4exp, {.device = device, .checks = {.drafts = 3}, .draft_head = tiny_draft_head()});
}

/// Texts that go round the rings of sliding layers several times.
void check_long_windows(int device) {
  const scratch_folder folder;
  const scheduler_options options{.prefix_folder = folder.path(), .prefix_disk_bytes = gib};
  tiny_model model = gemma4_dense;
  model.samples = gemma4.samples;
  served s(model, {device}, 1, {}, 384);
  s.restart(options);
  s.check(300, 310, 0, "cold", {150, 290});
  s.check(330, 335, 310, "from the live sequence", {150, 290, 325});
  s.check(295, 300, 290, "from a window in RAM", {150, 290});
  s.check(153, 170, 150, "from an early window", {150});
  s.chosen().batch = 13;
  s.restart(options);
  s.check(328, 384, 325, "from the disk, under another plan", {150, 290, 325});

  served crowded(model, {device}, 4, {}, 384);
  crowded.restart();
  std::vector<std::future<recital::result>> answers, others;
  for (int i = 0; i < 3; ++i) {  // The others outgrow the pool, so the youngest are parked.
    others.push_back(crowded.start_other(i, 40));
    answers.push_back(crowded.start(130 + 9 * i, 300));
  }
  for (int i = 0; i < 3; ++i) crowded.judge(std::move(answers[i]), 130 + 9 * i, 300, message("parked, request ", i));
  for (auto& each : others) each.get();
}

void check_other_architectures(int device) {
  check_tiers(qwen3next, {device});
  check_tiers(gpt_oss, {.device = device, .vram = share::some, .batch = 13, .span = 50});
  check_tiers(gemma4, {.device = device, .then = {{1, device}}});
  check_tiers(gemma4, {.device = device, .batch = max_step_rows, .span = max_step_rows, .kv = kv_format::int8});
  check_batches(gpt_oss, {.device = device, .vram = share::some});
  check_long_windows(device);
}

void check_all_batches(int device) {
  check_batches(qwen4exp, {.device = device, .vram = share::some});
  check_batches(qwen3, {.device = device, .then = {{1, device}}});
  check_batches(qwen4exp, {.device = device, .checks = {.drafts = 2}, .draft_head = tiny_draft_head()});
  check_deterministic(device);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)
BOOST_AUTO_TEST_CASE(cached_prefixes) { check_all_tiers(cpu_device); }
BOOST_AUTO_TEST_CASE(batched_requests) { check_all_batches(cpu_device); }
BOOST_AUTO_TEST_CASE(prefixes_of_other_architectures) { check_other_architectures(cpu_device); }
BOOST_AUTO_TEST_CASE(rope_positions_after_media) { check_media(cpu_device); }
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_CASE(cached_prefixes) { check_all_tiers(0); }
BOOST_AUTO_TEST_CASE(batched_requests) { check_all_batches(0); }
BOOST_AUTO_TEST_CASE(prefixes_of_other_architectures) { check_other_architectures(0); }
BOOST_AUTO_TEST_CASE(rope_positions_after_media) { check_media(0); }
BOOST_AUTO_TEST_CASE(prefixes_and_batches_with_kv_in_ram) {
  check_tiers(qwen4exp, {.device = 0, .kv_resident = 64});
  check_batches(qwen4exp, {.device = 0, .vram = share::some, .kv_resident = 64});
}
BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
