// Reads the values of flags. Each function gives nothing for text that is not such a value.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::server {

/// What a flag takes: its name in the help, what an error says that it should be, and how it is read.
template <class T>
struct value_kind {
  const char* name;
  const char* expected;
  std::optional<T> (*parse)(std::string_view);
};

/// Memory is sold in powers of two, so 12G, 12GB and 12GiB are the same size.
template <int Least = 1>
std::optional<std::uint64_t> parse_size(std::string_view text) {
  double amount = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), amount, std::chars_format::fixed);
  if (failure != std::errc{}) return std::nullopt;
  std::string unit(end + (text.end() != end && *end == ' ' ? 1 : 0), text.data() + text.size());
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));

  if (unit.empty()) {
    if (amount != 0 && amount < static_cast<double>(detail::mib)) return std::nullopt;  // A forgotten unit.
  } else if (unit != "b") {
    const std::size_t power = std::string_view("kmgt").find(unit.front());
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
    amount = std::ldexp(amount, 10 * static_cast<int>(power + 1));
  }
  if (!(amount >= Least && amount < 0x1p63)) return std::nullopt;
  return static_cast<std::uint64_t>(amount);
}

template <int Least, int Most = std::numeric_limits<int>::max()>
std::optional<int> parse_integer(std::string_view text) {
  int value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc{} || end != text.data() + text.size() || value < Least || value > Most) return std::nullopt;
  return value;
}

template <double Least, double Most>
std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool whole = failure == std::errc{} && end == text.data() + text.size();
  return whole && value >= Least && value <= Most ? std::optional(value) : std::nullopt;
}

/// From one to `Most` values, with commas and perhaps spaces between them.
template <class T, std::optional<T> (*Parse)(std::string_view), int Most = max_gpus>
std::optional<std::vector<T>> parse_list(std::string_view text) {
  std::vector<T> values;
  while (std::ssize(values) < Most) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    const std::size_t comma = text.find(',');
    const auto value = Parse(text.substr(0, comma));
    if (!value) break;
    values.push_back(*value);
    if (comma == text.npos) return values;
    text.remove_prefix(comma + 1);
  }
  return std::nullopt;
}

/// llama.cpp's names count too.
inline std::optional<int> parse_gpu(std::string_view text) {
  return parse_integer<0>(text.substr(text.starts_with("CUDA") ? 4 : 0));
}

inline std::optional<std::vector<int>> parse_devices(std::string_view text) {
  return text == "cpu" || text == "none" ? std::vector{cpu_device} : parse_list<int, parse_gpu>(text);
}

/// `32k` is 32,768.
inline std::optional<int> parse_tokens(std::string_view text) {
  if (!text.ends_with('k') && !text.ends_with('K')) return parse_integer<0>(text);
  const auto thousands = parse_integer<0, std::numeric_limits<int>::max() / 1024>(text.substr(0, text.size() - 1));
  return thousands ? std::optional(*thousands * 1024) : std::nullopt;
}

/// No layers stands for `auto`.
inline std::optional<std::vector<int>> parse_split(std::string_view text) {
  if (text == "auto") return std::vector<int>{};
  auto layers = parse_list<int, parse_integer<1>, max_gpus - 1>(text);
  if (layers && std::ranges::adjacent_find(*layers, std::greater_equal{}) != layers->end()) return std::nullopt;
  return layers;
}

/// In the order of `kv_format`.
inline constexpr std::array<std::string_view, 4> kv_names{"f16", "int8", "k8v4", "q4_0"};

/// Strata spells the first `fp16`, and llama.cpp the second `q8_0`.
inline std::optional<kv_format> parse_kv(std::string_view text) {
  const auto* found = std::ranges::find(kv_names, text == "fp16" ? "f16" : text == "q8_0" ? "int8" : text);
  if (found == kv_names.end()) return std::nullopt;
  return static_cast<kv_format>(found - kv_names.begin());
}

inline std::optional<std::string> parse_word(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional<std::string>(text);
}

inline constexpr value_kind<std::string> file_value{"FILE", "a path", parse_word};
inline constexpr value_kind<std::string> host_value{"HOST", "an address or a host name", parse_word};
inline constexpr value_kind<std::uint64_t> size_value{"SIZE", "a size such as 12GiB, 1.5G or 800MB", parse_size<>};
inline constexpr value_kind<std::uint64_t> reserve_value{"SIZE", "0 or a size such as 150MiB", parse_size<0>};
inline constexpr value_kind<std::vector<std::uint64_t>> sizes_value{
    "SIZE[,SIZE]", "a size for each GPU, such as 12GiB or 16G,12G", parse_list<std::uint64_t, parse_size<>>};
inline constexpr value_kind<int> count_value{"N", "a whole number above 0", parse_integer<1>};
inline constexpr value_kind<int> amount_value{"N", "a whole number, 0 or more", parse_integer<0>};
inline constexpr value_kind<int> tokens_value{"N", "a number of tokens such as 8192 or 32k", parse_tokens};
inline constexpr value_kind<int> threads_value{"N", "a number from 1 to 1024", parse_integer<1, 1024>};
inline constexpr value_kind<int> port_value{"N", "a number from 0 to 65535", parse_integer<0, 65535>};
inline constexpr value_kind<double> yarn_value{"FACTOR", "a number from 1 to 64", parse_number<1.0, 64.0>};
inline constexpr value_kind<std::vector<int>> devices_value{
    "cpu|N[,N]", "cpu or the numbers of up to 4 GPUs, such as 0 or 0,1", parse_devices};
inline constexpr value_kind<std::vector<int>> split_value{"N[,N]|auto", "auto or rising layers, such as 24 or 24,36",
                                                          parse_split};
inline constexpr value_kind<kv_format> kv_value{"f16|int8|k8v4|q4_0", "f16, int8, k8v4 or q4_0", parse_kv};

}  // namespace moraine::server
