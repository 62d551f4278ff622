// The opaque strings that a client gets and may send back.
#pragma once

#include <array>
#include <boost/algorithm/hex.hpp>
#include <random>
#include <string>
#include <string_view>

#include "moraine/text/utf8.hpp"

namespace moraine::server {

inline constexpr std::size_t random_id_digits = 24;
inline constexpr std::string_view seal_mark = "6d6f7261696e6531";  // "moraine1"

/// `prefix`, then 96 random bits in hexadecimal.
inline std::string random_id(std::string_view prefix) {
  std::random_device random;
  std::string id(prefix);
  boost::algorithm::hex_lower(std::array{random(), random(), random()}, std::back_inserter(id));
  return id;
}

/// An opaque string from which `unseal` recovers the reasoning, for clients that return nothing else of it.
inline std::string seal(std::string_view reasoning) {
  std::string sealed(seal_mark);
  boost::algorithm::hex_lower(reasoning.begin(), reasoning.end(), std::back_inserter(sealed));
  return sealed;
}

/// Empty for a string that `seal` did not make.
inline std::string unseal(std::string_view sealed) {
  if (!sealed.starts_with(seal_mark)) return {};
  std::string bytes;
  try {
    boost::algorithm::unhex(sealed.begin() + seal_mark.size(), sealed.end(), std::back_inserter(bytes));
  } catch (const boost::algorithm::hex_decode_error&) {
    return {};
  }
  return detail::to_valid_utf8(bytes);
}

}  // namespace moraine::server
