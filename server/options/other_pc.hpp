// The PC that `plan` and `models` are asked about: this one, but for what the flags describe.
#pragma once

#include "moraine/plan/speed.hpp"
#include "options/cards.hpp"

namespace moraine::server {

struct other_pc {
  std::vector<card> cards{};  ///< One serves for all sizes of `wishes::vram`.
  std::optional<double> vram_rate{}, link_rate{}, ram_rate{}, disk_rate{};  ///< GB/s.
  std::optional<double> disk_reads{};

  /// Then nothing is measured, and no GPU is touched.
  bool is_described(const wishes& wanted) const { return !cards.empty() || !wanted.vram.empty(); }

  /// The cards that the flags describe, with this machine's RAM and cores. A size of 0 is no card.
  machine imagine(const wishes& wanted) const {
    machine host = survey_machine({.devices = {cpu_device}});
    host.commit_bytes.reset();
    if (wanted.devices == std::vector{cpu_device}) return host;
    const std::size_t count = std::max({cards.size(), wanted.vram.size(), wanted.devices.size()});
    const auto device_of = [&](std::size_t i) {
      return i < wanted.devices.size() ? wanted.devices[i] : static_cast<int>(i);
    };
    for (std::size_t i = 0; i < count; ++i) {
      const card model = cards.empty() ? card{} : cards[std::min(i, cards.size() - 1)];
      std::uint64_t bytes = 0;  // A card that is named twice has room for both.
      for (std::size_t j = 0; j < wanted.vram.size(); ++j) bytes += device_of(j) == device_of(i) ? wanted.vram[j] : 0;
      if (bytes == 0 && !wanted.vram.empty()) continue;
      host.gpus.push_back(imagine_card(model, bytes, host.gpus.empty()));
      host.gpus.back().device = device_of(i);
      if (wanted.multiprocessors) host.gpus.back().multiprocessors = *wanted.multiprocessors;
    }
    return host;
  }

  /// Puts the given rates in place of the machine's own.
  void apply_rates(machine& host) const {
    if (ram_rate) host.ram_rate = 1e9 * *ram_rate;
    if (disk_rate) host.disk_rate = 1e9 * *disk_rate;
    if (disk_reads) host.disk_reads = *disk_reads;
    for (gpu_info& gpu : host.gpus) {
      if (vram_rate) gpu.bytes_per_second = 1e9 * *vram_rate;
      if (link_rate || ram_rate)
        gpu.rates =
            shared_rates(link_rate ? 1e9 * *link_rate : gpu.rates.link, ram_rate ? host.ram_rate : gpu.rates.cpu);
    }
  }

 private:
  /// Link and threads share the RAM's channels, which give about 1.3 times what the threads alone take.
  static transfer_rates shared_rates(double link, double ram) {
    const double channels = 1.3 * ram, share = std::min(1.0, channels / (link + ram));
    return {std::min(link, channels), ram, share * link, share * ram};
  }

  /// With no `bytes` it has its whole size, less what the driver keeps, and a first GeForce card shows the desktop.
  static gpu_info imagine_card(const card& model, std::uint64_t bytes, bool first) {
    using detail::mib;
    const bool display = bytes == 0 && first && model.geforce();
    gpu_info gpu =
        imagined_gpu(model.architecture, bytes > 0 ? bytes : (model.gigabytes * 1024 - (display ? 900 : 400)) * mib);
    if (model.name.empty()) return gpu;
    gpu.name = model.name;
    gpu.multiprocessors = model.multiprocessors;
    gpu.drives_display = display;
    gpu.bytes_per_second = 1e9 * model.vram_rate;
    gpu.rates = shared_rates(1e9 * model.link_rate, gpu.rates.cpu);
    return gpu;
  }
};

/// A card without a name is planned as the largest, so that the plan fits any. Its speed is that of a mid-range one.
inline void assume_mid_range(gpu_info& gpu, const other_pc& pc, const wishes& wanted) {
  const bool named = std::ranges::count(pc.cards, gpu.name, &card::name) > 0;
  if (pc.is_described(wanted) && !named && !wanted.multiprocessors) gpu.multiprocessors = card{}.multiprocessors;
}

inline constexpr value_kind<double> rate_value{"GB/S", "gigabytes a second, such as 25 or 0.5",
                                               parse_number<1e-3, 1e6>};
inline constexpr value_kind<double> reads_value{"N", "reads a second, such as 200000", parse_number<1.0, 1e12>};

}  // namespace moraine::server
