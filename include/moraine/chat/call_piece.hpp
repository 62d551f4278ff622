// Tool calls, as models write them and as callers get them.
#pragma once

#include <string>

namespace moraine {

enum class call_form {
  xml,        ///< `<tool_call><function=NAME><parameter=KEY>`...
  json,       ///< `<tool_call>{"name": NAME, "arguments": {...}}</tool_call>`
  json_list,  ///< `<|tool_call|>`, then a list of such objects.
};

/// Part of a tool call. Calls come one after another, and the `arguments` of one, joined, are a JSON object.
struct call_piece {
  int index = 0;       ///< Of the call in the answer.
  std::string name{};  ///< In the call's first piece only.
  std::string arguments{};
  bool complete = false;  ///< In its last piece. A call that the answer's end cuts short never has one.
};

}  // namespace moraine
