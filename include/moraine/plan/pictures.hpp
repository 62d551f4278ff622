// What pictures add to a plan. On a GPU the encoder works in a span's scratch, and keeps nothing there.
#pragma once

#include <format>

#include "moraine/plan/sizing.hpp"
#include "moraine/vision/encoder_file.hpp"
#include "moraine/vision/tower_pass.hpp"

namespace moraine::detail {

inline std::uint64_t scratch_for(const picture_work& work, target processor) {
  const picture_work outline{.model = work.model, .size = work.size, .batch = work.batch};
  return measure(processor, [&](auto& backend, arena& scratch) { tower_pass(backend, scratch, outline).run(); })
      .scratch_bytes;
}

/// Of wishes or of a plan. All sizes are 0 without an encoder.
struct picture_needs {
  const picture_encoder* encoder;
  int tokens;

  static picture_needs of(const plan& chosen) { return {chosen.encoder.get(), chosen.picture_tokens}; }
  static picture_needs of(const wishes& wanted) { return {wanted.encoder.get(), wanted.picture_tokens.value_or(0)}; }

  std::uint64_t scratch_bytes(target processor) const {
    return encoder ? scratch_for({encoder->tower(), encoder->largest_piece(tokens)}, processor) : 0;
  }

  /// Rows of the encoder that wait for the model. Two prompts can take turns, each in the middle of a picture.
  int held_rows() const { return 2 * tokens; }
  std::uint64_t row_bytes() const {
    return encoder ? at(held_rows(), encoder->tower().output_width()) * sizeof(float) : 0;
  }

  /// Those rows, the pixels of a pass, and the buffers through which weights come from the file.
  std::uint64_t least_ram_bytes() const {
    return encoder ? row_bytes() + 3 * encoder->largest_piece(tokens).pixels() + encoder->tower().ram_bytes(false) : 0;
  }

  /// Keeps the weights in RAM if experts and prefixes have no better use for it. Call it before prefixes take the rest.
  void finish(plan& p, const wishes& wanted, bool ram_has_all) const {
    if (!encoder) return;
    p.encoder = wanted.encoder;
    p.picture_tokens = tokens;
    const std::uint64_t more = encoder->tower().ram_bytes(true) - encoder->tower().ram_bytes(false);
    p.encoder_in_ram = ram_has_all && p.ram.used() + 2 * more <= p.ram.budget;
    if (p.encoder_in_ram) p.ram.dense += more;
  }
};

/// Returns `choose(wishes)`, with a size of picture among the wishes. Unless that is wished, it is the largest that
/// costs text nothing, or else the least. If that would shorten the context or does not fit, the encoder is given up.
template <class Choose>
plan plan_with_pictures(wishes wanted, bool has_gpu, Choose choose) {
  constexpr int most_wished = 16384, on_gpu = 4096, on_cpu = 1024, least = 256;
  constexpr double margin = 1.01;
  if (const int wished = wanted.picture_tokens.value_or(1); wished < 1 || wished > most_wished)
    throw unsupported(std::format("--image-max-tokens must be from 1 to {}", most_wished));
  if (!wanted.pictures) wanted.encoder.reset();
  const auto encoder = wanted.encoder;
  if (!encoder) return choose(wanted);
  const auto with = [&](int tokens) {
    wishes own = wanted;
    own.picture_tokens = encoder->most_tokens(tokens);
    return choose(own);
  };
  if (wanted.picture_tokens) return with(*wanted.picture_tokens);

  wishes for_text = wanted;
  for_text.encoder.reset();
  plan text = choose(for_text);
  const int usual = encoder->most_tokens(std::min(has_gpu || encoder->tiles() ? on_gpu : on_cpu, text.context / 2));
  for (int tokens = usual;; tokens = std::max(tokens / 2, least)) {
    try {
      plan found = with(tokens);
      if (found.context == text.context &&
          (tokens <= least || found.predicted_token_ms <= margin * text.predicted_token_ms)) {
        if (found.picture_tokens < usual) {
          found.given_up.push_back(std::format(
              "pictures of {} tokens, whose memory does more for text; --image-max-tokens takes it", usual));
        }
        return found;
      }
    } catch (const does_not_fit&) {  // NOLINT(bugprone-empty-catch): a smaller picture may fit.
    }
    if (tokens <= least) break;
  }
  text.given_up.emplace_back("pictures, as their encoder does not fit beside this context");
  return text;
}

}  // namespace moraine::detail
