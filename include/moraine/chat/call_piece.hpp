// Tool calls, as models write them and as callers get them.
#pragma once

#include <string>

namespace moraine {

/// A `call_frame` has the details.
enum class call_form {
  xml,        ///< Qwen3.5's: a tag for the function, and one for each parameter.
  json,       ///< Qwen3's: an object with `name` and `arguments`, between tags.
  json_list,  ///< Granite's: a marker, then a list of such objects.
  other,
};

/// Part of a tool call. Calls come one after another, and the `arguments` of one, joined, are a JSON object.
struct call_piece {
  int index = 0;       ///< Of the call in the answer.
  std::string name{};  ///< In the call's first piece only.
  std::string arguments{};
  bool complete = false;  ///< In its last piece. A call that was cut short or lacks a part never has one.
};

}  // namespace moraine
