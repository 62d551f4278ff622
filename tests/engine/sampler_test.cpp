#include "moraine/engine/decode/sampler.hpp"
#include "moraine/engine/decode/sampler_sums.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "moraine/gguf/writer.hpp"
#include "support/fixtures.hpp"

namespace moraine::detail {
namespace {

constexpr int full_vocabulary = 248'320;
const sampling_values unfiltered{.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};

std::vector<float> random_logits(int size, float spread) {
  std::mt19937 random(size);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> logits(size);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

std::vector<float> peaks_of(std::span<const float> logits) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  std::vector<float> peaks(logit_view::runs(static_cast<int>(logits.size())), -infinity);
  for (std::size_t i = 0; i < logits.size(); ++i) {
    float& peak = peaks[i / logit_view::run];
    peak = std::isfinite(logits[i]) ? std::max(peak, logits[i]) : infinity;
  }
  return peaks;
}

std::vector<token> by_likelihood(std::span<const float> logits) {
  std::vector<token> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, [&](token a, token b) { return std::pair(-logits[a], a) < std::pair(-logits[b], b); });
  return ids;
}

/// The definitions, applied to the sorted vocabulary. XTC is taken to be certain.
std::vector<double> reference_probabilities(std::span<const float> logits, const sampling_values& values) {
  std::vector<token> ids = by_likelihood(logits);
  double temperature = 1;
  const auto probabilities = [&] {
    std::vector<double> each(logits.size());
    double total = 0;
    for (const token id : ids) total += each[id] = std::exp((double{logits[id]} - logits[ids[0]]) / temperature);
    for (double& probability : each) probability /= total;
    return each;
  };
  if (values.top_n_sigma > 0) {
    const double count = static_cast<double>(logits.size()),
                 mean = std::reduce(logits.begin(), logits.end(), 0.0) / count;
    double variance = 0;
    for (const float logit : logits) variance += (logit - mean) * (logit - mean) / count;
    const double least = logits[ids[0]] - values.top_n_sigma * std::sqrt(variance);
    std::erase_if(ids, [&](token id) { return logits[id] < least; });
  }
  for (const sampling_step step : values.steps) {
    const std::vector<double> p = probabilities();
    const auto keep_mass = [&](double mass) {
      std::size_t count = 0;
      while (count < ids.size() && (count == 0 || mass > 0)) mass -= p[ids[count++]];
      ids.resize(count);
    };
    if (step == sampling_step::temperature) temperature = values.temperature;
    if (step == sampling_step::top_k && values.top_k > 0) ids.resize(std::min<std::size_t>(values.top_k, ids.size()));
    if (step == sampling_step::top_p) keep_mass(values.top_p);
    if (step == sampling_step::min_p)
      std::erase_if(ids, [&, top = p[ids[0]]](token id) { return p[id] < values.min_p * top; });
    if (step == sampling_step::typical_p && values.typical_p < 1) {
      double entropy = 0;
      for (const token id : ids) entropy -= p[id] * std::log(p[id]);
      std::ranges::sort(ids, {}, [&](token id) { return std::abs(-std::log(p[id]) - entropy); });
      keep_mass(values.typical_p);
      std::ranges::sort(ids, {}, [&](token id) { return -p[id]; });
    }
    while (step == sampling_step::xtc && values.xtc_probability > 0 && ids.size() > 1 &&
           p[ids[1]] >= values.xtc_threshold) {
      ids.erase(ids.begin());
    }
  }
  return probabilities();
}

std::vector<token> draw(const sampling_values& values, std::span<const float> logits, int count, std::uint64_t seed = 1,
                        const std::vector<token>& prompt = {}) {
  sampler drawer(values, seed, prompt);
  std::vector<token> drawn(count);
  for (token& id : drawn) id = drawer.next(logits);
  return drawn;
}

BOOST_AUTO_TEST_SUITE(sampler_tests)

BOOST_AUTO_TEST_CASE(selection_equals_a_full_sort) {
  for (const int size : {1, 63, 64, 65, 49'155, full_vocabulary}) {
    std::vector<float> shuffled = random_logits(size, 3);
    std::vector<float> ascending = shuffled;
    std::ranges::sort(ascending);
    std::vector<float> tied = shuffled;
    for (float& logit : tied) logit = std::round(logit);
    for (const auto* logits : {&shuffled, &ascending, &tied}) {
      const std::vector<token> expected = by_likelihood(*logits);
      for (const int count : {1, 2, 20, 970, 1000}) {
        for (const auto& peaks : {std::vector<float>{}, peaks_of(*logits)}) {
          std::vector<candidate> best;
          select_highest({*logits, peaks}, count, best);
          BOOST_TEST(std::ranges::equal(best, std::span(expected).first(std::min(count, size)), {}, &candidate::id),
                     count << " of " << size << " with " << peaks.size() << " peaks");
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(draws_follow_the_filtered_distribution) {
  using enum sampling_step;
  constexpr int draws = 40'000;
  const std::vector<float> logits = random_logits(150, 1.5F);
  for (const sampling& given : std::initializer_list<sampling>{
           {},
           {.temperature = 0.5F},
           {.temperature = 3},
           {.top_k = 5},
           {.top_k = 1000},
           {.top_p = 0.6F},
           {.top_p = 0.99F},
           {.top_p = 0},
           {.min_p = 0.2F},
           {.min_p = 1},
           {.temperature = 1e-30F},
           {.top_p = 0.5F, .min_p = 0.1F},
           {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
           {.top_n_sigma = 1.5F},
           {.typical_p = 0.3F},
           {.top_k = 30, .min_p = 0.5F, .typical_p = 0.5F},
           {.min_p = 0.05F, .xtc_probability = 1, .xtc_threshold = 0.02F},
           {.temperature = 3, .top_k = 9, .top_p = 0.6F, .steps = {{top_p, top_k, temperature}}},
           {.temperature = 3, .min_p = 0.3F, .steps = {{min_p}}}}) {
    const sampling_values values = unfiltered.with(given);
    BOOST_TEST_INFO_SCOPE("temperature " << values.temperature << ", top-k " << values.top_k << ", top-p "
                                         << values.top_p << ", min-p " << values.min_p);
    std::vector<int> counts(logits.size());
    for (const token id : draw(values, logits, draws)) ++counts[id];
    const std::vector<double> expected = reference_probabilities(logits, values);
    for (std::size_t id = 0; id < logits.size(); ++id) {
      const double mean = draws * expected[id];
      const double allowed = mean == 0 ? 0 : 1 + 5 * std::sqrt(mean * (1 - expected[id]));  // Standard deviations.
      BOOST_TEST(std::abs(counts[id] - mean) <= allowed, "token " << id << ": " << counts[id] << " against " << mean);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_seed_fixes_the_draws) {
  const std::vector<float> logits = random_logits(500, 1);
  BOOST_TEST(draw(unfiltered, logits, 50, 7) == draw(unfiltered, logits, 50, 7));
  BOOST_TEST(draw(unfiltered, logits, 50, 7) != draw(unfiltered, logits, 50, 8));
}

BOOST_AUTO_TEST_CASE(penalties_change_the_greedy_choice) {
  using ids = std::vector<token>;
  const auto greedy = [](sampling given, const std::vector<float>& logits, const ids& prompt) {
    given.temperature = 0;
    return draw(unfiltered.with(given), logits, 5, 1, prompt);
  };
  const std::vector<float> positive{3, 2.6F, 1.3F};
  BOOST_TEST(greedy({}, positive, {0}) == (ids{0, 0, 0, 0, 0}));
  BOOST_TEST(greedy({.presence_penalty = 1}, positive, {0}) == (ids{0, 1, 0, 0, 0}));
  BOOST_TEST(greedy({.frequency_penalty = 1}, positive, {0}) == (ids{0, 1, 0, 1, 2}));
  BOOST_TEST(greedy({.repetition_penalty = 2}, positive, {0}) == (ids{1, 0, 0, 0, 0}));
  BOOST_TEST(greedy({.repetition_penalty = 2}, {-1, -1.5F, -9}, {}) == (ids{0, 1, 0, 0, 0}));
}

BOOST_AUTO_TEST_CASE(xtc_strikes_as_often_as_asked) {
  const auto drawn = draw(unfiltered.with({.xtc_probability = 0.5F}), std::vector<float>{0, -0.001F, -50}, 10'000);
  BOOST_TEST(std::abs(std::ranges::count(drawn, 0) - 2500) < 200);
}

BOOST_AUTO_TEST_CASE(a_token_is_penalized_only_while_it_is_in_the_window) {
  using ids = std::vector<token>;
  const auto greedy = [](int window) {
    const auto values = unfiltered.with({.repetition_penalty = 9, .temperature = 0, .repetition_window = window});
    return draw(values, std::vector<float>{4, 3, 2, 1}, 5, 1, {0, 3});
  };
  BOOST_TEST(greedy(0) == (ids{0, 0, 0, 0, 0}));
  BOOST_TEST(greedy(1) == (ids{0, 1, 0, 1, 0}));
  BOOST_TEST(greedy(2) == (ids{1, 0, 2, 1, 0}));
  BOOST_TEST(greedy(sampling::whole_text) == (ids{1, 2, 0, 0, 0}));

  const auto own = recommended_sampling({"model.gguf", {{"general.sampling.penalty_repeat", gguf_encode(1.1F)}}});
  BOOST_TEST(own.repetition_window == 64);
  BOOST_TEST(own.with({.repetition_penalty = 1.2F}).repetition_window == sampling::whole_text);
}

BOOST_AUTO_TEST_CASE(biases_and_bans_give_way_to_a_constraint) {
  constexpr float never = -std::numeric_limits<float>::infinity();
  const std::vector<float> logits{9, 1, 2, 3};
  sampler drawer(unfiltered.with({.temperature = 0, .logit_bias = {{0, never}, {1, 1.5F}, {1, 1}}}), 1, {});
  drawer.hold_back({1}, 2);
  BOOST_TEST(drawer.next(logits) == 3);
  BOOST_TEST(drawer.next(logits, std::vector<std::uint32_t>{0b10}) == 1);
  BOOST_TEST(drawer.next(logits) == 1);
  BOOST_TEST(drawer.next(logits, std::vector<std::uint32_t>{0b1}) == 0);
}

BOOST_AUTO_TEST_CASE(dry_equals_its_definition_on_random_texts) {
  static constexpr std::array<std::string_view, 5> spellings{"a", "b", "ba", "c", "a\n"};
  std::mt19937 random(8);
  int penalized = 0;
  for (int round = 0; round < 2000; ++round) {
    std::vector<token> text(1 + random() % 60);
    for (token& id : text) id = static_cast<token>(random() % (random() % 4 == 0 ? 5 : 2));
    const int length = static_cast<int>(text.size()), allowed = static_cast<int>(random() % 4);
    const int window = static_cast<int>(random() % 70) - 1, first = window < 0 ? 0 : std::max(0, length - window);

    std::string spelled;
    int unbroken = 0;
    for (const token id : text) {
      spelled += spellings[id];
      unbroken = id == 4 || spelled.ends_with("ac") ? 0 : unbroken + 1;
    }
    std::vector<float> expected(spellings.size()), logits(spellings.size());
    for (int next = first + 1; next < length; ++next) {
      int size = 0;
      while (size < unbroken && next - size > first && text[next - size - 1] == text[length - size - 1]) ++size;
      if (size < allowed || text[next] == 4) continue;
      expected[text[next]] = std::min(expected[text[next]], -0.5F * std::ldexp(1.F, size - allowed));
    }
    const sampling given{.dry_multiplier = 0.5F,
                         .dry_base = 2,
                         .dry_allowed_length = allowed,
                         .dry_window = window,
                         .dry_breakers = std::vector<std::string>{"\n", "ac", ""}};
    penalties dry(unfiltered.with(given), std::span(text).first(length / 2), [](token id) { return spellings[id]; });
    for (const token id : std::span(text).subspan(length / 2)) dry.note(id);
    dry.apply(logits);
    BOOST_REQUIRE_MESSAGE(logits == expected, "round " << round);
    penalized += std::ranges::min(logits) < 0;
  }
  BOOST_TEST(penalized > 500);
}

BOOST_AUTO_TEST_CASE(logprobs_are_those_of_the_softmax) {
  const std::vector<float> logits{std::log(0.1F) + 100, std::log(0.6F) + 100, std::log(0.3F) + 100};
  const token_scores scores = score_tokens(logits, 0, 2);
  BOOST_TEST(std::abs(scores.chosen - std::log(0.1F)) < 1e-4F);
  BOOST_REQUIRE_EQUAL(scores.likeliest.size(), 2);
  BOOST_TEST(scores.likeliest[0].id == 1);
  BOOST_TEST(scores.likeliest[1].id == 2);
  BOOST_TEST(std::abs(scores.likeliest[1].logprob - std::log(0.3F)) < 1e-4F);
  BOOST_TEST(score_tokens(logits, 0, 0).likeliest.empty());
}

BOOST_AUTO_TEST_CASE(sums_over_a_whole_row_equal_those_in_doubles) {
  for (const float spread : {0.01F, 3.F, 40.F}) {
    std::vector<float> logits = random_logits(full_vocabulary + 7, spread);
    for (float& logit : logits) logit += 100;
    const std::vector<float> allowed = logits;
    logits.insert(logits.begin() + 5, {ban, std::numeric_limits<float>::lowest()});
    const float peak = std::ranges::max(logits);
    const double count = static_cast<double>(allowed.size());
    const double mean = std::accumulate(allowed.begin(), allowed.end(), 0.0) / count;
    double total = 0, variance = 0;
    for (const double logit : allowed) {
      total += std::exp((logit - peak) / 0.5);
      variance += (logit - mean) * (logit - mean) / count;
    }
    BOOST_TEST(std::abs(total_weight(logits, peak, 0.5F) / total - 1) < 1e-6);
    BOOST_TEST(std::abs(deviation_of(logits, peak) / std::sqrt(variance) - 1) < 1e-5);
  }
}

BOOST_AUTO_TEST_CASE(a_draw_from_a_whole_vocabulary_has_the_defined_probabilities) {
  const std::vector<float> logits = random_logits(49'155, 4), peaks = peaks_of(logits);
  for (const sampling& given : std::initializer_list<sampling>{{},
                                                               {.temperature = 0.6F, .top_p = 0.9F},
                                                               {.top_p = 0.9F, .min_p = 0.1F},
                                                               {.temperature = 2, .min_p = 0.1F},
                                                               {.top_p = 0.7F, .top_n_sigma = 1},
                                                               {.typical_p = 0.2F},
                                                               {.temperature = 0.4F, .typical_p = 0.95F}}) {
    const sampling_values values = unfiltered.with(given);
    const std::vector<double> expected = reference_probabilities(logits, values);
    const auto possible = std::ranges::count_if(expected, [](double each) { return each > 0; });
    for (const logit_view view : {logit_view(logits), logit_view(logits, peaks)}) {
      sampler drawer(values, 1, {});
      const token drawn = drawer.next(view);
      const token_scores scores = drawer.score_draw(drawn, static_cast<int>(logits.size()));
      BOOST_TEST(std::abs(scores.chosen - std::log(expected[drawn])) < 1e-4);
      BOOST_TEST(std::ssize(scores.likeliest) == possible);
      BOOST_TEST(std::ranges::all_of(scores.likeliest, [&](const scored_token& each) {
        return std::abs(each.logprob - std::log(expected[each.id])) < 1e-4;
      }));
    }
  }
}

BOOST_AUTO_TEST_CASE(peaks_hide_no_logit_that_is_not_finite) {
  std::vector<float> logits = random_logits(5000, 1);
  logits[4321] = -std::numeric_limits<float>::infinity();
  std::vector<candidate> best;
  for (const int count : {1, 5}) BOOST_CHECK_THROW(select_highest({logits, peaks_of(logits)}, count, best), error);
}

BOOST_AUTO_TEST_CASE(a_logit_that_is_not_finite_is_an_error) {
  using limits = std::numeric_limits<float>;
  for (const float wrong : {limits::quiet_NaN(), limits::infinity(), -limits::infinity()}) {
    for (const int position : {0, 5000, 10'006}) {
      std::vector<float> logits = random_logits(10'007, 2);
      logits[position] = wrong;
      for (const sampling& given : {sampling{}, {.temperature = 0}, {.top_k = 20}, {.presence_penalty = 1}}) {
        test::check_refused<error>([&] { draw(unfiltered.with(given), logits, 1); }, {message("token ", position)});
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_value_out_of_range_is_named) {
  const auto check = [](const sampling& given, std::string_view name) {
    test::check_refused<bad_request>([&] { unfiltered.with(given); }, {name});
  };
  check({.repetition_penalty = 0}, "repetition_penalty");
  check({.presence_penalty = 3}, "presence_penalty");
  check({.frequency_penalty = -3}, "frequency_penalty");
  check({.temperature = std::numeric_limits<float>::quiet_NaN()}, "temperature");
  check({.top_k = -2}, "top_k");
  check({.top_p = 1.5F}, "top_p");
  check({.min_p = -0.1F}, "min_p");
  check({.repetition_window = -2}, "repetition_window");
  check({.typical_p = 2}, "typical_p");
  check({.dry_base = 0.5F}, "dry_base");
  check({.dry_breakers = std::vector<std::string>(65)}, "dry_breakers");
  check({.logit_bias = {{0, std::numeric_limits<float>::infinity()}}}, "logit_bias");
}

BOOST_AUTO_TEST_CASE(defaults_come_from_the_model) {
  const sampling_values values = recommended_sampling({"model.gguf",
                                                       {{"general.sampling.temp", gguf_encode(1.F)},
                                                        {"general.sampling.top_k", gguf_encode(20)},
                                                        {"general.sampling.top_p", gguf_encode(0.9F)}}});
  BOOST_TEST(values.temperature == 1.F);
  BOOST_TEST(values.top_k == 20);
  BOOST_TEST(values.top_p == 0.9F);
  BOOST_TEST(values.min_p == 0.F);
  BOOST_TEST(values.with({.top_k = 3}).top_k == 3);
  BOOST_TEST(unapplied_sampling({"model.gguf", {{"general.sampling.mirostat", gguf_encode(2)}}}).size() == 1);
  BOOST_TEST(unapplied_sampling({"model.gguf", {{"general.sampling.mirostat", gguf_encode(0)}}}).empty());
  BOOST_TEST(recommended_sampling({}).min_p == sampling_values{}.min_p);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
