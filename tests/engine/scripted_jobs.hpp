// Jobs that a test steers, on a scheduler over the scripted runner.
#pragma once

#include <atomic>
#include <random>
#include <semaphore>

#include "moraine/engine/schedule/scheduler.hpp"
#include "scripted_runner.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {

using ids = std::vector<token>;

inline constexpr int scripted_vocabulary = 200;

/// Tokens with the ends of their messages.
struct history {
  ids tokens{};
  std::vector<int> ends{};
  std::vector<detail::media_range> media{};
  detail::digest scope{};

  int size() const { return static_cast<int>(tokens.size()); }

  /// The same seed gives the same text.
  history with_text(int count, unsigned seed) const {
    history longer = *this;
    std::mt19937 random(seed);
    for (int i = 0; i < count; ++i) longer.tokens.push_back(static_cast<token>(random() % scripted_vocabulary));
    return longer;
  }

  history with_message(int count, unsigned seed) const {
    history longer = with_text(count, seed);
    longer.ends.push_back(longer.size());
    return longer;
  }

  /// A grid of 10 columns. Pictures have the same ids, and hashes that differ only at the end.
  history with_picture(int count, unsigned char which) const {
    history longer = *this;
    longer.media.push_back({size(), count, 10});
    longer.media.back().content.back() = which;
    longer.tokens.insert(longer.tokens.end(), count, 9);
    return longer;
  }

  history of(unsigned char user) const {
    history own = *this;
    own.scope.back() = user;
    return own;
  }

  history first(int count) const {
    auto part = detail::prompt_copy::of(detail::prompt_view{tokens, media}.first(count));
    return {
        std::move(part.tokens), {ends.begin(), std::ranges::upper_bound(ends, count)}, std::move(part.media), scope};
  }
};

/// The assistant's turn opens with four tokens, which a later prompt spells otherwise.
inline history asking(const history& past) { return past.with_text(4, 999); }

inline history chat(unsigned seed, int messages, int length = 100) {
  history past;
  for (int i = 0; i < messages; ++i) past = past.with_message(length, seed * 1000 + i);
  return past;
}

/// A test may read all of it once `wait` has returned.
struct ticket {
  history text;
  int wanted;
  int prompt = text.size(), drawn = 0, cached = -1;
  std::vector<int> progress{};
  std::function<void(ticket&)> on_token{};
  std::atomic<bool> cancelled{false}, blocked{false};
  std::promise<void> ended{};
  std::shared_future<void> end = ended.get_future();

  bool over() const { return end.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }

  /// Throws what ended the job.
  ticket& wait() {
    BOOST_REQUIRE(end.wait_for(std::chrono::minutes(1)) == std::future_status::ready);
    end.get();
    return *this;
  }
};

class ticket_job final : public detail::job {
 public:
  explicit ticket_job(ticket& own) : own_(own) { confine(own.text.scope); }

  std::span<const token> tokens() const override { return own_.text.tokens; }
  std::span<const detail::media_range> media() const override { return own_.text.media; }
  std::size_t first_row() const override { return own_.prompt - 1; }
  std::span<const int> boundaries() const override { return own_.text.ends; }
  bool blocked() const override { return own_.blocked; }
  bool cancelled() const override { return own_.cancelled; }
  void start(int cached) override { own_.cached = cached; }
  void progress(int read) override { own_.progress.push_back(read); }
  void end(std::exception_ptr failure) override {
    failure ? own_.ended.set_exception(failure) : own_.ended.set_value();
  }

  void accept(detail::logit_view logits) override {
    const auto likeliest = static_cast<token>(std::ranges::max_element(logits) - logits.begin());
    if (likeliest != (own_.text.tokens.back() + 1) % scripted_vocabulary) throw std::logic_error("another's logits");
    if (++own_.drawn < own_.wanted) own_.text.tokens.push_back(likeliest);
    if (own_.on_token) own_.on_token(own_);
  }

 private:
  ticket& own_;
};

struct scripted_jobs {
  static constexpr std::uint64_t block = 4096;  ///< A page takes one, and a state two.

  test::script script;
  plan chosen;
  detail::model_identity identity{"scripted"};
  detail::scheduler_options options;
  std::deque<ticket> tickets;
  std::counting_semaphore<> held{0}, released{0};
  std::optional<detail::scheduler> jobs;

  scripted_jobs() {
    script.next = [](auto seen) { return (seen.back() + 1) % scripted_vocabulary; };
    chosen.vocabulary = scripted_vocabulary;
    chosen.context = 4096;
    chosen.span = 1024;
    chosen.batch = 128;
    chosen.ram.prefixes = 1000 * block;
  }

  void restart() {
    jobs.emplace(
        [&] { return detail::loaded_model{chosen, std::make_unique<scripted_runner>(script, chosen), identity}; },
        options);
  }

  ticket& start(const history& prompt, int wanted, std::function<void(ticket&)> on_token = {}) {
    if (!jobs) restart();
    ticket& own = tickets.emplace_back(prompt, wanted);
    own.on_token = std::move(on_token);
    jobs->submit(std::make_unique<ticket_job>(own));
    return own;
  }

  /// Returns how many tokens came from the cache.
  int ask(const history& prompt, int wanted = 3) { return start(prompt, wanted).wait().cached; }

  /// Keeps the engine busy while `submit` runs, so that it finds those jobs all at once.
  void together(const std::function<void()>& submit) {
    start({{1}}, 1, [&](ticket&) {
      held.release();
      released.acquire();
    });
    held.acquire();
    script.steps.clear();
    script.widths.clear();
    submit();
    released.release();
  }
};

}  // namespace moraine::test
