// Keeps the disk busy through a span: experts pass through places in RAM, from before the router has chosen them.
#pragma once

#include "moraine/core/backend.hpp"
#include "moraine/memory/background_reader.hpp"
#include "moraine/memory/expert_layout.hpp"

namespace moraine::detail {

/// A layer's experts are taken in order of number, in waves. A wave must be done with its places by the time that the
/// wave `staging_buffers` later is taken, and so many waves must not have more experts than there are places.
class expert_stream {
 public:
  /// Experts are numbered over all `layers`. Each place has room for the largest.
  expert_stream(background_reader& reader, std::span<const expert_layout> layers, int experts,
                std::span<std::byte> memory)
      : reader_(reader), layers_(layers), experts_(experts) {
    const std::uint64_t bytes = largest_expert(layers);
    for (; memory.size() >= bytes; memory = memory.subspan(bytes)) places_.push_back({memory.data()});
  }

  /// Ends the layer before, and says where each of `needed` will arrive. Once those are under way, it starts on
  /// `likely`, which the next layer may need. Both are in ascending order.
  std::vector<std::byte*> begin_layer(std::span<const int> needed, std::vector<int> likely) {
    release(started_);
    own_.clear();
    for (const item& each : ahead_) {
      if (own_.size() < needed.size() && needed[own_.size()] == each.expert) {
        own_.push_back(each);
      } else {
        vacate(*each.at);
      }
    }
    ahead_.clear();
    started_ = own_.size();
    // Places come round in the order in which they will be free.
    std::vector<place*> round;
    round.reserve(places_.size());
    for (const item& each : own_) round.push_back(each.at);
    for (place& each : places_) {
      if (!each.held) round.push_back(&each);
    }
    while (own_.size() < needed.size()) own_.push_back({needed[own_.size()], round[own_.size() % round.size()]});
    likely_ = std::move(likely);
    wave_ends_.assign(staging_buffers, 0);
    released_ = 0;
    start_reads();
    std::vector<std::byte*> addresses;
    addresses.reserve(own_.size());
    for (const item& each : own_) addresses.push_back(each.at->memory);
    return addresses;
  }

  /// Waits for the next `count` of the needed experts. Throws if one could not be read.
  void take(std::size_t count) {
    const std::size_t first = wave_ends_.back();
    release(wave_ends_.front());
    wave_ends_.pop_front();
    wave_ends_.push_back(first + count);
    start_reads();
    if (started_ < first + count) throw std::logic_error("the waves have more experts than the stream has places");
    for (const item& each : std::span(own_).subspan(first, count)) reader_.finish(each.at->read);
  }

  /// Afterwards nothing writes to the places.
  void stop() {
    begin_layer({}, {});
    for (place& each : places_) {
      if (each.read) reader_.outlast(std::exchange(each.read, nullptr));
    }
  }

 private:
  struct place {
    std::byte* memory;
    bool held = false;
    background_reader::ticket read{};  ///< The last. One that was not needed after all may outlast `held`.
  };

  struct item {
    int expert;
    place* at;
  };

  void vacate(place& used) {
    reader_.withdraw(used.read);
    used.held = false;
  }

  void release(std::size_t end) {
    for (; released_ < end; ++released_) vacate(*own_[released_].at);
  }

  void start(const item& next) {
    if (next.at->read) reader_.outlast(next.at->read);
    std::vector<direct_reader::request> requests;
    layers_[next.expert / experts_].for_each_part(
        next.expert % experts_, next.at->memory,
        [&](const auto& tensor, auto offset, auto into) { requests.push_back({&tensor, offset, into}); });
    next.at->read = reader_.start(std::move(requests));
    next.at->held = true;
  }

  void start_reads() {
    for (; started_ < own_.size() && !own_[started_].at->held; ++started_) start(own_[started_]);
    for (place& each : places_) {
      if (started_ < own_.size() || ahead_.size() == likely_.size()) break;
      if (!each.held) start(ahead_.emplace_back(likely_[ahead_.size()], &each));
    }
  }

  background_reader& reader_;
  std::span<const expert_layout> layers_;
  int experts_;
  std::vector<place> places_;
  std::vector<item> own_, ahead_;  ///< The present layer's needed experts, and the first of `likely_`.
  std::vector<int> likely_;
  std::size_t released_ = 0, started_ = 0;  ///< Of `own_`.
  std::deque<std::size_t> wave_ends_;       ///< Of the last waves, in `own_`.
};

}  // namespace moraine::detail
