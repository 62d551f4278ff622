// How a token is drawn, under the names of OpenAI, llama.cpp and vLLM.
#include <algorithm>
#include <array>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cmath>

#include "api/settings.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

/// Any 64 bits, signed or not. -1 asks for a random seed, as in llama.cpp.
std::optional<std::uint64_t> read_seed(const fields& body) {
  const auto* seed = body.find("seed");
  if (!seed) return std::nullopt;
  const auto with_sign = seed->try_to_number<std::int64_t>();
  if (!with_sign) return body.required<std::uint64_t>("seed");
  return *with_sign == -1 ? std::nullopt : std::optional(static_cast<std::uint64_t>(*with_sign));
}

/// llama.cpp's and vLLM's clients send -1 for "off".
template <class T>
std::optional<T> at_least_zero(std::optional<T> value) {
  return value ? std::max(*value, T{0}) : value;
}

/// In text-generation-webui's spelling, 0 is the whole text and not none of it.
std::optional<int> read_window(const fields& body) {
  if (body.find("repeat_last_n")) return read_count(body, "repeat_last_n", sampling::whole_text);
  const auto range = read_count(body, "repetition_penalty_range", sampling::whole_text);
  return range == 0 ? sampling::whole_text : range;
}

/// One of llama.cpp's samplers. Those without a step come before all steps here.
struct sampler_name {
  std::string_view name;
  char letter;
  std::optional<sampling_step> step{};
};

constexpr std::array sampler_names{
    sampler_name{"penalties", 'e'},
    sampler_name{"dry", 'd'},
    sampler_name{"top_n_sigma", 's'},
    sampler_name{"adaptive_p", 'a'},  // These two do nothing without a field that we refuse.
    sampler_name{"tfs_z", 'f'},
    sampler_name{"top_k", 'k', sampling_step::top_k},
    sampler_name{"typ_p", 'y', sampling_step::typical_p},
    sampler_name{"typical_p", 'y', sampling_step::typical_p},
    sampler_name{"top_p", 'p', sampling_step::top_p},
    sampler_name{"min_p", 'm', sampling_step::min_p},
    sampler_name{"xtc", 'x', sampling_step::xtc},
    sampler_name{"temperature", 't', sampling_step::temperature},
    sampler_name{"temp", 't', sampling_step::temperature},
    sampler_name{"infill", 'i'}};

/// `samplers` is a list of names, those joined by `;`, or a word of letters.
std::vector<sampler_name> read_samplers(const fields& body) {
  constexpr std::size_t most = 256;
  const std::string_view word = body.text("samplers");
  if (word.size() > most) body.refuse("samplers", "is too long");
  std::vector<std::string> names;
  if (!body.find("samplers")->is_string()) {
    names = body.required<std::vector<std::string>>("samplers");
  } else if (word.find_first_of(";_") != word.npos || word == "temperature") {
    boost::split(names, word, boost::is_any_of(";"));
  } else {
    for (const char letter : word) names.emplace_back(1, letter);
  }
  std::vector<sampler_name> listed;
  for (std::string& name : names) {
    std::ranges::replace(name, '-', '_');
    const auto* found = std::ranges::find_if(sampler_names, [&](const sampler_name& each) {
      return name == each.name || name == std::string_view(&each.letter, 1);
    });
    if (found == sampler_names.end()) body.refuse("samplers", detail::quote(name) + " is not supported");
    if (std::ranges::count(listed, found->letter, &sampler_name::letter) > 0) {
      body.refuse("samplers", "has " + detail::quote(name) + " twice");
    }
    listed.push_back(*found);
  }
  return listed;
}

void put_in_order(const fields& body, sampling& given) {
  const std::vector<sampler_name> listed = read_samplers(body);
  const auto first_step = std::ranges::find_if(listed, [](const sampler_name& each) { return each.step.has_value(); });
  const auto settle = [&](char letter, std::optional<float>& value, float off) {
    const auto place = std::ranges::find(listed, letter, &sampler_name::letter);
    if (place == listed.end()) {
      value = off;
    } else if (place > first_step && value.value_or(off) != off) {
      body.refuse("samplers", detail::message(place->name, " must come before ", first_step->name));
    }
  };
  settle('e', given.repetition_penalty, 1);
  settle('e', given.presence_penalty, 0);
  settle('e', given.frequency_penalty, 0);
  settle('d', given.dry_multiplier, 0);
  settle('s', given.top_n_sigma, 0);
  given.steps.emplace();
  for (const sampler_name& each : listed) {
    if (each.step) given.steps->push_back(*each.step);
  }
  // llama.cpp's keeps the few tokens that are likely by far. The nearest here is to keep the likeliest.
  if (std::ranges::count(listed, 'i', &sampler_name::letter) == 0) return;
  given.temperature = 0;
  std::erase(*given.steps, sampling_step::temperature);
  given.steps->push_back(sampling_step::temperature);
}

}  // namespace

sampling read_sampling(const fields& body) {
  const bool like_llama = body.find("repeat_penalty") != nullptr;
  const char* penalty_name = like_llama ? "repeat_penalty" : "repetition_penalty";
  sampling given{.repetition_penalty = body.optional<float>(penalty_name),
                 .presence_penalty = body.optional<float>("presence_penalty"),
                 .frequency_penalty = body.optional<float>("frequency_penalty"),
                 .temperature = body.optional<float>("temperature"),
                 .top_k = at_least_zero(read_count(body, "top_k", -1)),
                 .top_p = body.optional<float>("top_p"),
                 .min_p = body.optional<float>("min_p"),
                 .seed = read_seed(body),
                 .repetition_window = read_window(body),
                 .top_n_sigma = at_least_zero(body.optional<float>("top_n_sigma")),
                 .typical_p = body.optional<float>("typical_p"),
                 .xtc_probability = body.optional<float>("xtc_probability"),
                 .xtc_threshold = body.optional<float>("xtc_threshold"),
                 .dry_multiplier = body.optional<float>("dry_multiplier"),
                 .dry_base = body.optional<float>("dry_base"),
                 .dry_allowed_length = read_count(body, "dry_allowed_length"),
                 .dry_window = read_count(body, "dry_penalty_last_n", sampling::whole_text),
                 .dry_breakers = body.optional<std::vector<std::string>>("dry_sequence_breakers")};
  if (like_llama && !given.repetition_window) given.repetition_window = sampling::usual_window;
  if (given.dry_base < 1) given.dry_base.reset();  // As in llama.cpp, whose clients send 0 while DRY is off.
  if (body.find("samplers")) put_in_order(body, given);
  try {
    check(given);
  } catch (const bad_request& mistake) {
    const std::string& name = mistake.field();
    body.refuse(name == "repetition_penalty" ? penalty_name
                : name == "dry_breakers"     ? "dry_sequence_breakers"
                                             : name,
                mistake.what() + name.size() + 2);
  }
  return given;
}

boost::json::object describe_sampling(const sampling& given, const sampling& defaults) {
  const auto whole = [&](std::optional<int> sampling::* member) {
    return (given.*member).value_or((defaults.*member).value());
  };
  const auto tidy = [&](std::optional<float> sampling::* member) {
    return std::round((given.*member).value_or((defaults.*member).value()) * 1e6) / 1e6;
  };
  const bool covers_all = given.repetition_penalty && !given.repetition_window;
  return {{"temperature", tidy(&sampling::temperature)},
          {"top_k", whole(&sampling::top_k)},
          {"top_p", tidy(&sampling::top_p)},
          {"min_p", tidy(&sampling::min_p)},
          {"typical_p", tidy(&sampling::typical_p)},
          {"top_n_sigma", tidy(&sampling::top_n_sigma)},
          {"xtc_probability", tidy(&sampling::xtc_probability)},
          {"xtc_threshold", tidy(&sampling::xtc_threshold)},
          {"repeat_penalty", tidy(&sampling::repetition_penalty)},
          {"repeat_last_n", covers_all ? sampling::whole_text : whole(&sampling::repetition_window)},
          {"presence_penalty", tidy(&sampling::presence_penalty)},
          {"frequency_penalty", tidy(&sampling::frequency_penalty)},
          {"mirostat", 0},  // The samplers that Moraine lacks, as llama.cpp shows them when they are off.
          {"dynatemp_range", 0},
          {"adaptive_target", -1},
          {"adaptive_decay", 0.9},
          {"dry_multiplier", tidy(&sampling::dry_multiplier)},
          {"dry_base", tidy(&sampling::dry_base)},
          {"dry_allowed_length", whole(&sampling::dry_allowed_length)},
          {"dry_penalty_last_n", whole(&sampling::dry_window)}};
}

}  // namespace moraine::server
