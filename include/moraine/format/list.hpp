// The formats that Moraine runs. This list drives dispatch, instantiation (the build reads it), tests and benchmarks.
#pragma once

#include <array>
#include <tuple>

#include "moraine/format/floats.hpp"
#include "moraine/format/iq1_m.hpp"
#include "moraine/format/iq1_s.hpp"
#include "moraine/format/iq2_s.hpp"
#include "moraine/format/iq2_xs.hpp"
#include "moraine/format/iq2_xxs.hpp"
#include "moraine/format/iq3_s.hpp"
#include "moraine/format/iq3_xxs.hpp"
#include "moraine/format/iq4_nl.hpp"
#include "moraine/format/iq4_xs.hpp"
#include "moraine/format/mxfp4.hpp"
#include "moraine/format/nvfp4.hpp"
#include "moraine/format/q2_0.hpp"
#include "moraine/format/q2_k.hpp"
#include "moraine/format/q3_k.hpp"
#include "moraine/format/q4_0.hpp"
#include "moraine/format/q4_1.hpp"
#include "moraine/format/q4_k.hpp"
#include "moraine/format/q5_0.hpp"
#include "moraine/format/q5_1.hpp"
#include "moraine/format/q5_k.hpp"
#include "moraine/format/q6_k.hpp"
#include "moraine/format/q8_0.hpp"
#include "moraine/format/tq2_t.hpp"
#include "moraine/format/tqk4.hpp"
#include "moraine/format/tqk5.hpp"
#include "moraine/format/tqk6.hpp"
#include "moraine/format/tqk7.hpp"
#include "moraine/format/tqp5.hpp"
#include "moraine/format/tqp6.hpp"
#include "moraine/format/tqp7.hpp"

namespace moraine {

using formats =
    std::tuple<format::f32, format::f16, format::bf16, format::q2_0, format::q4_0, format::q4_1, format::q5_0,
               format::q5_1, format::q8_0, format::q2_k, format::q3_k, format::q4_k, format::q5_k, format::q6_k,
               format::iq1_s, format::iq1_m, format::iq2_xxs, format::iq2_xs, format::iq2_s, format::iq3_xxs,
               format::iq3_s, format::iq4_nl, format::iq4_xs, format::mxfp4, format::nvfp4, format::tqk4, format::tqk5,
               format::tqk6, format::tqk7, format::tq2_t, format::tqp5, format::tqp6, format::tqp7>;

/// Calls `visit` with a value of each format's type.
template <class Visit>
constexpr void for_each_format(Visit visit) {
  std::apply([&](auto... each) { (visit(each), ...); }, formats{});
}

struct format_info {
  format_id id;
  const char* name;
  int weights_per_block;
  int block_bytes;

  constexpr std::int64_t row_bytes(std::int64_t columns) const { return columns / weights_per_block * block_bytes; }
};

inline constexpr auto format_table = std::apply(
    []<class... Format>(Format...) {
      return std::array{format_info{Format::id, Format::name, Format::weights_per_block, Format::block_bytes}...};
    },
    formats{});

/// Null for a GGUF type that is not in the list.
constexpr const format_info* find_format(std::uint32_t id) {
  for (const auto& info : format_table) {
    if (static_cast<std::uint32_t>(info.id) == id) return &info;
  }
  return nullptr;
}

/// `id` must be in the list.
constexpr const format_info& info_of(format_id id) { return *find_format(static_cast<std::uint32_t>(id)); }

}  // namespace moraine
