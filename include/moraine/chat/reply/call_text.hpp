// A call as it is read.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "moraine/chat/reply/cursor.hpp"
#include "moraine/chat/reply/reply_sink.hpp"
#include "moraine/chat/tool_signature.hpp"

namespace moraine::detail {

struct call_text {
  bool certain = false;                  ///< What has been read is a call, whatever follows.
  const tool_signature* tool = nullptr;  ///< Null for a certain call that names none, which is then dropped.
  std::string arguments{};
  std::optional<std::size_t> sent{};  ///< Of its arguments, once its name has been.

  /// For a call that ended where more arguments could have come. Half a call loses the bracket that was just added,
  /// so that it does not look whole.
  step_result end_early() {
    if (!tool || tool->has_all_required(arguments)) return step_result::whole;
    arguments.pop_back();
    return step_result::broken;
  }

  /// Passes on what is new.
  void send(reply_sink& out, bool is_whole) {
    if (!sent) out.begin_call(tool->name);
    out.add_arguments(std::string_view(arguments).substr(sent.value_or(0)));
    sent = arguments.size();
    if (is_whole) out.end_call();
  }
};

}  // namespace moraine::detail
