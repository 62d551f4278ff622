// Pictures in the language model, held to the fixtures' logits however a prompt is cut, placed, batched or cached.
#include <future>

#include "model/encoders.hpp"
#include "moraine/engine/prefix/model_identity.hpp"
#include "moraine/engine/schedule/scheduler.hpp"

namespace moraine::test {
namespace {

constexpr tolerance with_pictures{0.05, 0.006};
constexpr int chat_prompt = 174, chat_length = 181;

/// A runner with an encoder, and the chat that it should reproduce.
class viewer {
 public:
  viewer(const seeing_model& of, const setting& how, bool in_ram = true, int most_tokens = 70)
      : own(of.model, how), chat(of.chat()) {
    own.planned_context = 384;
    own.load();
    own.chosen.encoder = find_encoder(own.file(), of.encoder()).encoder;
    own.chosen.picture_tokens = most_tokens;
    own.chosen.encoder_in_ram = in_ram;
    model = own.another_runner();
  }

  session own;
  sample chat;
  chat_pictures pictures;
  std::unique_ptr<runner> model;

  segment part(int sequence, int first, int count) {
    segment next{sequence, std::span(chat.tokens).subspan(first, count), count};
    next.media = pictures.media;
    next.pixels = &pictures;
    return next;
  }

  /// Reads the first tokens in steps of each size in turn.
  std::vector<float> read(int sequence, const std::vector<int>& sizes, int end = chat_length, digest scope = {}) {
    std::vector<float> all;
    const auto take = [&](int, int, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
    for (int done = 0, turn = 0; done < end; ++turn) {
      segment next = part(sequence, done, std::min({sizes[turn % sizes.size()], own.chosen.span, end - done}));
      next.scope = scope;
      BOOST_TEST(model->step(std::array{next}, {.logits = take}));
      done += static_cast<int>(next.tokens.size());
    }
    return all;
  }

  void judge(std::span<const float> logits, int first_row, const std::string& what) const {
    const int width = own.chosen.vocabulary;
    differences errors;
    for (int row = 0; row < std::ssize(logits) / width; ++row)
      errors.add(first_row + row, logits.subspan(at(row, width), width), &chat.logits[at(first_row + row, width)],
                 with_pictures.worst);
    errors.check(own.where() + ", " + what, with_pictures);
  }

  void check(const std::vector<int>& sizes, digest scope = {}) {
    const int sequence = model->open();
    const auto logits = read(sequence, sizes, chat_length, scope);
    model->close(sequence);
    BOOST_REQUIRE_EQUAL(logits.size(), chat.logits.size());
    judge(logits, 0, message("pictures in steps of ", sizes[0]));
  }
};

void check_picture_logits(int device) {
  for (const seeing_model& each : {seeing_qwen4exp, seeing_qwen35moe}) {
    viewer plain(each, {device});
    for (const auto& sizes : {std::vector{chat_length}, {37}, {1}, odd_sizes}) plain.check(sizes);
    BOOST_TEST(plain.pictures.asked == 2, "rows that are held are not made again");
    plain.check({chat_length}, {7});
    BOOST_TEST(plain.pictures.asked == 4, "but another scope shares none");
  }
  // On a GPU the encoder takes the slots of experts here, which must all be back for the steps that follow.
  std::vector<setting> settings{{.device = device, .vram = share::some, .batch = 13, .span = 50},
                                {.device = device, .vram = share::some, .ram = share::some},
                                {.device = device, .vram = share::none, .deterministic = true},
                                {.then = {{2, device}}},
                                {.device = device, .then = {{3, device}}, .draft_head = tiny_draft_head()},
                                {.device = device, .checks = {.separate_buffers = true, .patch_batch = 64}}};
  if (device != cpu_device) settings.push_back({.device = device, .kv_resident = 64});
  for (const setting& how : settings) viewer(seeing_qwen4exp, how, false).check({20, 2, 1, 67, 3, 8, 70, 1});
}

/// A step's pictures may have more rows than are held, and other prompts may push out those of a picture half read.
void check_many_pictures(int device) {
  viewer seeing(seeing_qwen35moe, {device});
  const int early = seeing.model->open();
  seeing.read(early, {50}, 50);

  const auto own = seeing.pictures.media;
  const std::vector once = seeing.chat.tokens;
  seeing.chat.tokens.insert(seeing.chat.tokens.end(), once.begin(), once.begin() + 110);
  seeing.pictures.media = {{18, 70, 10, {3}}, {91, 66, 6, {4}}, {chat_length + 18, 70, 10, {5}}};
  const int late = seeing.model->open(), all = static_cast<int>(seeing.chat.tokens.size());
  const auto in_one_step = seeing.read(late, {all}, all);
  BOOST_TEST(seeing.pictures.asked == 4);
  seeing.model->close(late);
  seeing.judge(std::span(in_one_step).first(seeing.chat.logits.size()), 0, "before a third picture");
  const int again = seeing.model->open();
  BOOST_CHECK(seeing.read(again, {chat_length + 18}, all) == in_one_step);
  seeing.model->close(again);

  seeing.pictures.media = own;
  std::vector<float> rest;
  const auto take = [&](int, int, std::span<const float> row) { rest.insert(rest.end(), row.begin(), row.end()); };
  seeing.model->step(std::array{seeing.part(early, 50, chat_length - 50)}, {.logits = take});
  seeing.judge(rest, 50, "a picture that was pushed out");
}

void check_unfinished_pictures(int device) {
  viewer seeing(seeing_qwen35moe, {.device = device, .vram = share::some}, false);
  for (int polls = 0; polls < 4; ++polls) {
    const int sequence = seeing.model->open();
    const step_hooks hooks{.cancelled = [left = polls]() mutable { return left-- == 0; }};
    BOOST_TEST(!seeing.model->step(std::array{seeing.part(sequence, 0, 60)}, hooks));
    seeing.model->close(sequence);
  }
  const int sequence = seeing.model->open();
  seeing.pictures.media[0].count = 60;
  check_refused<error>([&] { seeing.read(sequence, {100}); }, {"320 x 224", "60 tokens"});
  seeing.model->close(sequence);
  seeing.pictures.media[0].count = 70;
  seeing.check({1, 100});

  viewer small(seeing_qwen35moe, {device}, true, 69);
  check_refused<error>([&] { small.read(small.model->open(), {50}); }, {"not one that the plan allows"});
}

/// The head's guess must not depend on how the prompt was cut, also where a cut parts a picture from its neighbours.
void check_drafts_beside_pictures(int device) {
  viewer seeing(seeing_qwen4exp, {.device = device, .draft_head = tiny_draft_head()});
  const auto guess_after = [&](const std::vector<int>& sizes) {
    constexpr int end = 28;  // The head then attends to every token, so no choice of blocks can flip.
    const int sequence = seeing.model->open();
    seeing.read(sequence, sizes, end);
    std::vector<float> row;
    seeing.model->draft(std::array{sequence}, std::span(seeing.chat.tokens).last(1), 1, [&](logit_view logits, auto) {
      row.assign(logits.begin(), logits.end());
      return false;
    });
    seeing.model->close(sequence);
    return row;
  };
  const auto whole = guess_after({100});
  for (const auto& sizes : {std::vector{18, 1, 5}, {1}}) {
    differences errors;
    errors.add(0, guess_after(sizes), whole.data(), eight_bit_activations.worst);
    errors.check(message("a draft after steps of ", sizes[0]), eight_bit_activations);
  }
}

/// Recites the chat from a prompt of some length to its end.
class picture_recital final : public job {
 public:
  struct result {
    int cached = 0;
    std::vector<float> logits;
  };

  picture_recital(viewer& of, int prompt, std::vector<int> boundaries)
      : of_(of), prompt_(prompt), length_(prompt), boundaries_(std::move(boundaries)) {}

  std::span<const token> tokens() const override { return std::span(of_.chat.tokens).first(length_); }
  std::span<const media_range> media() const override {
    return prompt_view{of_.chat.tokens, media_}.first(prompt_).media;
  }
  pixel_source* pixels() override { return &of_.pictures; }
  std::size_t first_row() const override { return prompt_ - 1; }
  std::span<const int> boundaries() const override { return boundaries_; }
  void start(int cached) override { result_.cached = cached; }

  void accept(logit_view logits) override {
    result_.logits.insert(result_.logits.end(), logits.begin(), logits.end());
    if (length_ < chat_length && prompt_ > 157) ++length_;  // No answer has a picture.
  }

  void end(std::exception_ptr failure) override { failure ? done.set_exception(failure) : done.set_value(result_); }

  std::promise<result> done;

 private:
  viewer& of_;
  int prompt_, length_;
  std::vector<int> boundaries_;
  std::vector<media_range> media_ = of_.pictures.media;
  result result_;
};

void check_cached_pictures(int device) {
  viewer seeing(seeing_qwen4exp, {.device = device, .checks = {.drafts = 2}, .draft_head = tiny_draft_head()});
  const scratch_folder folder;
  std::optional<scheduler> jobs;
  // A new runner holds no rows, so only the prefix cache can spare the encoder.
  const auto restart = [&](const scheduler_options& options) {
    const session& own = seeing.own;
    jobs.reset();
    jobs.emplace([&] { return loaded_model{own.chosen, own.another_runner(), identify(own.file(), own.chosen)}; },
                 options);
    seeing.pictures.asked = 0;
  };
  const auto start = [&](int prompt, std::vector<int> boundaries = {}) {
    auto work = std::make_unique<picture_recital>(seeing, prompt, std::move(boundaries));
    auto done = work->done.get_future();
    jobs->submit(std::move(work));
    return done;
  };
  const auto check = [&](int prompt, int cached, int encoded, const char* what) {
    const auto answer = start(prompt, {89, 158}).get();
    BOOST_TEST_INFO_SCOPE(what);
    BOOST_TEST(answer.cached == cached);
    BOOST_TEST(seeing.pictures.asked == encoded);
    seeing.judge(answer.logits, prompt - 1, what);
  };
  const scheduler_options on_disk{.prefix_folder = folder.path(), .prefix_disk_bytes = gib};
  restart(on_disk);
  check(chat_prompt, 0, 2, "cold");
  check(160, 158, 2, "from RAM, just after a picture");
  restart(on_disk);
  check(165, 158, 0, "from the disk");
  seeing.pictures.media[1].content = {9};
  check(chat_prompt, 89, 1, "a new second picture keeps what came before it");
  seeing.pictures.media[0].content = {8};
  BOOST_TEST(start(chat_prompt).get().cached <= 18);

  // Four of these outgrow the pool, so some wait or are parked, and the others' steps have drafts.
  restart({});
  std::vector<std::future<picture_recital::result>> answers;
  for (std::uint8_t i = 0; i < 6; ++i) {
    seeing.pictures.media[i % 2].content = {10, i};
    answers.push_back(start(158 + 3 * i));
  }
  for (int i = 0; i < 6; ++i) seeing.judge(answers[i].get().logits, 157 + 3 * i, message("batched, request ", i));
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_pictures_tokens_have_three_positions) {
  const auto expected = seeing_qwen4exp.chat().array<std::int32_t>("positions").values;
  std::vector<std::int32_t> got;
  for (int pair = 3; pair < 6; ++pair) {
    for (int place = 0; place < chat_length; ++place)
      got.push_back(rope_at(chat_pictures().media, place).position(place, pair));
  }
  BOOST_TEST(got == expected);
}

BOOST_AUTO_TEST_SUITE(cpu)
BOOST_AUTO_TEST_CASE(picture_logits) { check_picture_logits(cpu_device); }
BOOST_AUTO_TEST_CASE(many_pictures) { check_many_pictures(cpu_device); }
BOOST_AUTO_TEST_CASE(unfinished_pictures) { check_unfinished_pictures(cpu_device); }
BOOST_AUTO_TEST_CASE(drafts_beside_pictures) { check_drafts_beside_pictures(cpu_device); }
BOOST_AUTO_TEST_CASE(cached_pictures) { check_cached_pictures(cpu_device); }
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_CASE(picture_logits) { check_picture_logits(0); }
BOOST_AUTO_TEST_CASE(many_pictures) { check_many_pictures(0); }
BOOST_AUTO_TEST_CASE(unfinished_pictures) { check_unfinished_pictures(0); }
BOOST_AUTO_TEST_CASE(drafts_beside_pictures) { check_drafts_beside_pictures(0); }
BOOST_AUTO_TEST_CASE(cached_pictures) { check_cached_pictures(0); }
BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
