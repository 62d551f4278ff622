// Gives a picture's tokens the encoder's rows, and runs the encoder before the step that needs them.
#pragma once

#include "moraine/engine/runner/held_rows.hpp"
#include "moraine/engine/runner/sequences.hpp"
#include "moraine/engine/runner/span_cuts.hpp"
#include "moraine/engine/runner/stage.hpp"

namespace moraine::detail {

class picture_rows {
 public:
  /// The encoder runs on `home`.
  picture_rows(const plan& chosen, stage& home, cpu::worker_pool& pool, load_progress& progress, int batch)
      : encoder_(*chosen.encoder),
        tower_(encoder_.tower()),
        home_(home),
        pool_(pool),
        in_ram_(chosen.encoder_in_ram),
        most_pixels_(encoder_.largest_piece(chosen.picture_tokens).pixels()),
        batch_(batch),
        weights_(tower_.ram_bytes(in_ram_)),
        pinned_(home.pin({weights_.data(), weights_.size()})),
        rows_(picture_needs::of(chosen).held_rows(), tower_.output_width()) {
    std::byte* next = weights_.data();
    for (int part = 0; part < std::ssize(tower_.parts); ++part) {
      places_.push_back(in_ram_ ? next : weights_.data() + part % tower::buffers * tower_.buffer_bytes(0));
      if (!in_ram_) continue;
      encoder_.read_part(part, next, pool);
      next += tower_.parts[part].bytes;
      progress(tower_.parts[part].bytes);
    }
    if (in_ram_) encoder_.drop_cache();
  }

  /// Does the step by `run(segments, hooks)`: once, or in pieces if its pictures have more rows than can be held.
  template <class Run>
  bool step(std::span<const segment> segments, const step_hooks& hooks, sequence_set& sequences, Run run) {
    const auto has_pictures = [&](const segment& each) { return !pictures_in(each, sequences).empty(); };
    if (std::ranges::none_of(segments, has_pictures)) return run(segments, hooks);
    sequences.check(segments);
    const auto encode_and_run = [&](std::span<const segment> own, const step_hooks& own_hooks) {
      return hold(own, sequences, own_hooks) && run(own, own_hooks);
    };
    if (segments.size() > 1) return encode_and_run(segments, hooks);
    const segment& whole = segments[0];
    const auto length = [&](int done) {
      segment rest = whole;
      rest.tokens = whole.tokens.subspan(done);
      int rows = 0;
      for (const media_range& each : pictures_in(rest, sequences)) {
        if (rows > 0 && rows + each.count > rows_.capacity()) return each.first - sequences.length_of(whole.sequence);
        rows += each.count;
      }
      return static_cast<int>(rest.tokens.size());
    };
    return step_in_pieces(whole, hooks, length, [&](const segment& piece, const step_hooks& own) {
      return encode_and_run(std::span(&piece, 1), own);
    });
  }

  /// What stands for a row of the present step, or null if that is its token's embedding.
  const float* find(std::span<const segment> segments, const row_info& row) const {
    const segment& own = *std::ranges::find(segments, row.sequence, &segment::sequence);
    const auto found = overlapping(own, row.position, row.position + 1);
    if (found.empty()) return nullptr;
    return rows_.find(key_of(own, found[0])) + at(row.position - found[0].first, tower_.output_width());
  }

 private:
  static held_rows::key key_of(const segment& own, const media_range& range) {
    return {own.scope, range.content, range.count};
  }

  static std::span<const media_range> overlapping(const segment& own, int begin, int end) {
    if (!own.pixels) return {};
    const auto first =
        std::ranges::upper_bound(own.media, begin, {}, [](const media_range& each) { return each.first + each.count; });
    return {first, std::ranges::lower_bound(first, own.media.end(), end, {}, &media_range::first)};
  }

  static std::span<const media_range> pictures_in(const segment& own, sequence_set& sequences) {
    const int begin = sequences.length_of(own.sequence);
    return overlapping(own, begin, begin + static_cast<int>(own.tokens.size()));
  }

  /// Returns false if cancelled.
  bool hold(std::span<const segment> segments, sequence_set& sequences, const step_hooks& hooks) {
    std::int64_t all = 0;
    for (const segment& own : segments) {
      for (const media_range& each : pictures_in(own, sequences)) {
        rows_.use(key_of(own, each));
        all += each.count;
      }
    }
    if (all > rows_.capacity()) throw error(message("a step cannot have pictures of ", all, " tokens"));
    for (const segment& own : segments) {
      for (const media_range& each : pictures_in(own, sequences)) {
        if (rows_.use(key_of(own, each))) continue;
        if (!encode(own.pixels->pixels(static_cast<int>(&each - own.media.data())), each.count, hooks)) return false;
        rows_.add(key_of(own, each));
      }
    }
    return true;
  }

  bool encode(const rgb_image& image, int tokens, const step_hooks& hooks) {
    const int side = tower_.token_side();
    if (image.width % side != 0 || image.height % side != 0 || image.size().pixels() != at(tokens, side * side) ||
        image.size().pixels() > most_pixels_ || std::ssize(image.bytes) != 3 * image.size().pixels()) {
      throw error(message("a picture of ", image.width, " x ", image.height, " pixels and ", tokens,
                          " tokens is not one that the plan allows"));
    }
    picture_work work{tower_, image.size(), image.bytes.data(), rows_.make_room(tokens)};
    work.weights = [this](int part) {
      if (!in_ram_) encoder_.read_part(part, places_[part], pool_);
      return places_[part];
    };
    work.cancelled = hooks.cancelled;
    if (batch_ > 0) work.batch = batch_;
    return home_.encode(work);
  }

  const picture_encoder& encoder_;
  const tower& tower_;
  stage& home_;
  cpu::worker_pool& pool_;
  bool in_ram_;
  std::int64_t most_pixels_;
  int batch_;  ///< As `runner_checks::patch_batch`.
  os::pages weights_;
  std::shared_ptr<std::byte> pinned_;
  std::vector<std::byte*> places_;  ///< Of each part.
  held_rows rows_;
};

}  // namespace moraine::detail
