// Arithmetic on sizes that come from outside: a file's header, a request, a flag.
#pragma once

#include <cstdint>
#include <optional>

namespace moraine::detail {

/// An empty value stands for overflow, and stays empty through further steps, so a formula needs only one check.
using checked_size = std::optional<std::uint64_t>;

constexpr checked_size checked_add(checked_size a, checked_size b) {
  std::uint64_t sum = 0;
  if (!a || !b || __builtin_add_overflow(*a, *b, &sum)) return std::nullopt;
  return sum;
}

constexpr checked_size checked_multiply(checked_size a, checked_size b) {
  std::uint64_t product = 0;
  if (!a || !b || __builtin_mul_overflow(*a, *b, &product)) return std::nullopt;
  return product;
}

}  // namespace moraine::detail
