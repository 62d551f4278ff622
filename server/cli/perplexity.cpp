// `moraine perplexity`: how well a model predicts a text, and how far it strays from an earlier run.
#include <boost/json/serialize.hpp>
#include <cmath>
#include <format>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "cli/saved_scores.hpp"
#include "cli/text_chunks.hpp"
#include "cli/usage.hpp"
#include "moraine/model/summary.hpp"
#include "moraine/os/signals.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

constexpr int usual_chunk = 512, shortest_chunk = 3;

class running_mean {
 public:
  void add(double value) {
    const double before = value - mean_;
    mean_ += before / static_cast<double>(++count_);
    squares_ += before * (value - mean_);
  }

  std::uint64_t count() const { return count_; }
  double mean() const { return mean_; }

  /// As if the values were independent.
  double standard_error() const {
    return count_ > 1 ? std::sqrt(squares_ / static_cast<double>(count_ - 1) / static_cast<double>(count_)) : 0;
  }

 private:
  std::uint64_t count_ = 0;
  double mean_ = 0, squares_ = 0;
};

/// KL(saved || ours), in nats. `log_total` turns our logits into log-probabilities.
double divergence(const saved_row& saved, std::span<const float> logits, double log_total) {
  double total = 0, sum = 0;
  for (std::size_t id = 0; id < logits.size(); ++id) {
    const double logit = -saved.surprise[id] / saved_row::steps_per_nat, weight = std::exp(logit);
    total += weight;
    sum += weight * (logit - logits[id]);
  }
  return std::max(sum / total - std::log(total) + log_total, 0.0);
}

class text_scorer {
 public:
  explicit text_scorer(const perplexity_options& options) : options_(options) {
    if (options.against) earlier_.emplace(*options.against);
  }

  /// Before the weights are read.
  void open(int vocabulary) {
    if (earlier_) earlier_->check_vocabulary(vocabulary);
    if (options_.save) saving_.emplace(*options_.save, vocabulary);
  }

  bool has_nothing_to_compare() const { return earlier_ && earlier_->at_end(); }

  /// The first half is only context, so that no token is judged with little before it.
  void score(engine& model, std::span<const token> chunk, const std::function<void()>& after_token) {
    if (earlier_) earlier_->begin_chunk(chunk);
    if (saving_) saving_->begin_chunk(chunk);
    std::size_t next = chunk.size() / 2 + 1;
    model.logits(chunk.first(chunk.size() - 1), static_cast<int>(chunk.size() - next), [&](std::span<const float> row) {
      add(row, chunk[next++]);
      after_token();
    });
    ++chunks_;
  }

  int chunks() const { return chunks_; }
  std::string so_far() const {
    return std::format("{} tokens, perplexity {:.4f}", loss_.count(), std::exp(loss_.mean()));
  }

  void finish() {
    if (saving_) saving_->commit();
    std::cout << (options_.json ? as_json() : as_text());
  }

 private:
  void add(std::span<const float> logits, token truth) {
    const auto top = std::ranges::max_element(logits);
    const auto likeliest = static_cast<token>(top - logits.begin());
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - *top);
    const double log_total = *top + std::log(total), logprob = logits[truth] - log_total;
    if (!std::isfinite(logprob)) throw error("the model gave a logit that is not a finite number");
    loss_.add(-logprob);
    if (earlier_) {
      earlier_->next(row_);
      earlier_loss_.add(-row_.true_logprob);
      agreement_.add(row_.likeliest == likeliest);
      const double strayed = divergence(row_, logits, log_total);
      divergence_.add(strayed);
      worst_ = std::max(worst_, strayed);
    }
    if (!saving_) return;
    row_.likeliest = likeliest;
    row_.true_logprob = static_cast<float>(logprob);
    row_.surprise.resize(logits.size());
    std::ranges::transform(logits, row_.surprise.begin(), [&](float logit) {
      return static_cast<std::uint16_t>(std::lround(std::min((*top - logit) * saved_row::steps_per_nat, 65535.0)));
    });
    saving_->add(row_);
  }

  std::string as_json() const {
    boost::json::object result{{"chunks", chunks_},
                               {"tokens", loss_.count()},
                               {"perplexity", std::exp(loss_.mean())},
                               {"perplexity_error", std::exp(loss_.mean()) * loss_.standard_error()}};
    if (earlier_) {
      result.insert({{"saved_perplexity", std::exp(earlier_loss_.mean())},
                     {"kl", divergence_.mean()},
                     {"kl_error", divergence_.standard_error()},
                     {"kl_max", worst_},
                     {"top_token_agreement", agreement_.mean()}});
    }
    return boost::json::serialize(result) + '\n';
  }

  std::string as_text() const {
    const double value = std::exp(loss_.mean());
    std::string own = std::format("Scored tokens   {}\nPerplexity      {:.4f} +/- {:.4f}\n", loss_.count(), value,
                                  value * loss_.standard_error());
    if (!earlier_) return own;
    return own +
           std::format(
               "The saved run's {:.4f}\nKL divergence   {:.6f} +/- {:.6f}, at most {:.4f}\nSame top token  {:.2f}%\n",
               std::exp(earlier_loss_.mean()), divergence_.mean(), divergence_.standard_error(), worst_,
               100 * agreement_.mean());
  }

  const perplexity_options& options_;
  std::optional<scores_reader> earlier_;
  std::optional<scores_writer> saving_;
  saved_row row_;
  running_mean loss_, earlier_loss_, divergence_, agreement_;
  double worst_ = 0;
  int chunks_ = 0;
};

/// Nothing is drafted, and no chunk begins as another does.
engine_options for_scoring(const model_settings& settings) {
  engine_options loading = reporting_to(std::cerr, with_given_profile(settings));
  wishes& wanted = loading.wishes;
  if (!wanted.context) wanted.context = std::min(usual_chunk, check_model(gguf::model(loading.model)).trained_context);
  if (wanted.context < shortest_chunk)
    throw usage_error("--context", detail::message("expected ", shortest_chunk, " or more"));
  wanted.drafts = false;
  wanted.prefix_ram = 0;
  return loading;
}

}  // namespace

void perplexity(const model_settings& settings, const perplexity_options& options) {
  const detail::os::input_guard inputs;
  const detail::os::file file(options.text);
  const detail::os::interrupt_watch stop;
  const auto check_stop = [&] {
    if (stop.raised()) throw interrupted();  // Unwinding removes the unfinished file.
  };
  text_scorer scorer(options);
  engine_options loading = for_scoring(settings);
  loading.on_plan = [&, print = loading.on_plan](const plan& chosen) {
    scorer.open(chosen.vocabulary);
    print(chosen);
  };
  loading.on_progress = [&, print = loading.on_progress](double share) {
    check_stop();
    print(share);
  };
  engine model(loading);

  text_chunks text(file, model);
  for (auto due = std::chrono::steady_clock::now(); scorer.chunks() != options.chunks;) {
    const std::vector<token> chunk = text.next(loading.wishes.context.value());
    if (chunk.size() < shortest_chunk) break;
    if (scorer.chunks() > 0 && scorer.has_nothing_to_compare()) {
      print_note(std::cerr, "the saved run ends before the text does, and so does this one");
      break;
    }
    scorer.score(model, chunk, check_stop);
    if (std::chrono::steady_clock::now() < due) continue;
    const double share = std::max(text.share(), options.chunks ? 1.0 * scorer.chunks() / *options.chunks : 0);
    std::cerr << std::format("scoring {}%: {}\n", static_cast<int>(100 * share), scorer.so_far()) << std::flush;
    due = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  }
  if (scorer.chunks() == 0) {
    throw error(
        detail::message(options.text.string(), ": is too short to score; it needs ", shortest_chunk, " tokens"));
  }
  scorer.finish();
}

}  // namespace moraine::server
