// Room for the input of products, in the forms that their weights read.
#pragma once

#include <algorithm>

#include "moraine/core/arena.hpp"
#include "moraine/core/backend.hpp"

namespace moraine::detail {

/// Adds room for one form, unless `in` has it.
inline activations with_form(arena& memory, activations in, input_form form) {
  const std::int64_t count = at(in.rows, in.columns);
  if (form == input_form::values && !in.values) in.values = memory.take<float>(count);
  if (form == input_form::bf16 && !in.bf16) in.bf16 = memory.take<std::uint16_t>(count);
  if (form == input_form::codes && !in.codes) {
    in.codes = memory.take<std::int8_t>(count);
    in.scales = memory.take<group_scale>(count / group_size);
  }
  if (form == input_form::turned && !in.turned) {
    in.turned = memory.take<std::int8_t>(at(in.rows, turned_width(in.columns)));
    in.row_scales = memory.take<float>(in.rows);
  }
  return in;
}

/// Adds all that a writer needs for readers in these formats. `pass_rows` decides their kernels; see `target::form`.
inline activations with_forms(arena& memory, activations in, target processor, std::span<const format_id> readers,
                              int pass_rows) {
  for (const format_id each : readers) in = with_form(memory, in, processor.form(each, pass_rows));
  return in.turned ? with_form(memory, in, input_form::bf16) : in;
}

}  // namespace moraine::detail
