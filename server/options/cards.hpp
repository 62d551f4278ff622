// Graphics cards by name, with their makers' figures.
#pragma once

#include <boost/algorithm/string/erase.hpp>

#include "options/values.hpp"

namespace moraine::server {

struct card {
  std::string_view name;  ///< Empty for one of which only the architecture is known.
  int architecture = 86;
  // Those of a mid-range card.
  int multiprocessors = 48;
  int gigabytes = 0;
  int vram_rate = 450, link_rate = 25;  ///< GB/s. PCIe 3, 4 and 5 deliver about 12, 25 and 50 with 16 lanes.

  constexpr bool geforce() const { return name.starts_with("RTX"); }
};

/// Desktop models. Where one is sold in two sizes, `--vram` names the other.
inline constexpr auto cards = std::to_array<card>({
    {"RTX 2060", 75, 30, 6, 336, 12},     {"RTX 2060 Super", 75, 34, 8, 448, 12},
    {"RTX 2070", 75, 36, 8, 448, 12},     {"RTX 2070 Super", 75, 40, 8, 448, 12},
    {"RTX 2080", 75, 46, 8, 448, 12},     {"RTX 2080 Super", 75, 48, 8, 496, 12},
    {"RTX 2080 Ti", 75, 68, 11, 616, 12}, {"RTX 3050", 86, 20, 8, 224, 12},
    {"RTX 3060", 86, 28, 12, 360, 25},    {"RTX 3060 Ti", 86, 38, 8, 448, 25},
    {"RTX 3070", 86, 46, 8, 448, 25},     {"RTX 3070 Ti", 86, 48, 8, 608, 25},
    {"RTX 3080", 86, 68, 10, 760, 25},    {"RTX 3080 Ti", 86, 80, 12, 912, 25},
    {"RTX 3090", 86, 82, 24, 936, 25},    {"RTX 3090 Ti", 86, 84, 24, 1008, 25},
    {"RTX 4060", 89, 24, 8, 272, 12},     {"RTX 4060 Ti", 89, 34, 8, 288, 12},
    {"RTX 4070", 89, 46, 12, 504, 25},    {"RTX 4070 Super", 89, 56, 12, 504, 25},
    {"RTX 4070 Ti", 89, 60, 12, 504, 25}, {"RTX 4070 Ti Super", 89, 66, 16, 672, 25},
    {"RTX 4080", 89, 76, 16, 717, 25},    {"RTX 4080 Super", 89, 80, 16, 736, 25},
    {"RTX 4090", 89, 128, 24, 1008, 25},  {"RTX 5050", 120, 20, 8, 320, 25},
    {"RTX 5060", 120, 30, 8, 448, 25},    {"RTX 5060 Ti", 120, 36, 16, 448, 25},
    {"RTX 5070", 120, 48, 12, 672, 50},   {"RTX 5070 Ti", 120, 70, 16, 896, 50},
    {"RTX 5080", 120, 84, 16, 960, 50},   {"RTX 5090", 120, 170, 32, 1792, 50},
    {"A100", 80, 108, 80, 2039, 25},      {"H100", 90, 132, 80, 3350, 50},
    {"H200", 90, 132, 140, 4800, 50},
});

/// `sm_86`, or a card's name in any case and spacing, with or without the maker's words before it.
inline std::optional<card> parse_card(std::string_view text) {
  if (text.starts_with("sm_")) {
    const auto architecture = parse_integer<75, 129>(text.substr(3));
    return architecture ? std::optional(card{"", *architecture}) : std::nullopt;
  }
  const auto key = [](std::string_view name) {
    std::string letters;
    for (const unsigned char each : name) {
      if (each != ' ' && each != '-' && each != '_') letters += static_cast<char>(std::tolower(each));
    }
    for (const char* word : {"nvidia", "geforce", "rtx"}) boost::erase_first(letters, word);
    return letters;
  };
  const auto* found = std::ranges::find(cards, key(text), [&](const card& each) { return key(each.name); });
  return found == cards.end() ? std::nullopt : std::optional(*found);
}

inline constexpr value_kind<std::vector<card>> card_names_value{
    "CARD[,CARD]", "desktop cards from the RTX 2060 on, such as 5080 or 4070ti,3060, or architectures from sm_75 on",
    parse_list<card, parse_card>};

}  // namespace moraine::server
