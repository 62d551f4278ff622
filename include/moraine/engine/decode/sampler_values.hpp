// A request's sampling, checked and completed from the model's.
#pragma once

#include <string>
#include <vector>

#include "moraine/engine/sampling.hpp"

namespace moraine::gguf {
class metadata;
}

namespace moraine::detail {

/// `sampling` with every gap filled. These values serve a model that names none; they are llama.cpp's.
struct sampling_values {
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float temperature = 0.8F;
  int top_k = 40;
  float top_p = 0.95F;
  float min_p = 0.05F;
  int repetition_window = sampling::usual_window;
  float top_n_sigma = 0;
  float typical_p = 1;
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;
  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int dry_allowed_length = 2;
  int dry_window = sampling::usual_window;
  std::vector<std::string> dry_breakers{"\n", ":", "\"", "*"};
  std::vector<token_bias> logit_bias{};
  std::vector<sampling_step> steps{sampling_step::temperature, sampling_step::top_k, sampling_step::typical_p,
                                   sampling_step::top_p,       sampling_step::min_p, sampling_step::xtc};

  /// These values with the given ones in their place. Throws `bad_request` for one that is out of range.
  sampling_values with(const sampling& given) const;

  /// Only its seed is empty.
  sampling filled() const;

  bool changes_anything(sampling_step step) const;
};

/// A model that recommends any filter gets only the filters it names. Throws `bad_request` for a value out of range.
sampling_values recommended_sampling(const gguf::metadata& meta);

/// A warning for each recommendation that those values leave out.
std::vector<std::string> unapplied_sampling(const gguf::metadata& meta);

}  // namespace moraine::detail
