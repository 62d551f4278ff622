// The fixed text around tool calls, from which a grammar can be written.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace moraine {

/// Arguments that are written one by one, a string as bare text and any other value as JSON:
///
///     before_key KEY after_key VALUE after_value
struct parameter_frame {
  std::string_view before_key;
  std::string_view after_key;
  std::string_view after_value;
};

/// For a syntax in which a reply is several messages. Each has one of these headers, or is a call:
///
///     [start] HEADER text (end start HEADER text)*
struct message_frame {
  std::string_view start;  ///< The prompt has the first.
  std::string_view reasoning;
  std::string_view answer;  ///< It ends the reply, as a call does.
  std::string_view remark;  ///< Text that goes before a call.
  std::string_view end;
};

/// Calls are written as follows. The views are of static text.
///
///     opener before_first CALL (between CALL)* after_last
///     CALL = before_name NAME after_name ARGUMENTS after_arguments
struct call_frame {
  std::vector<std::string_view> openers{};  ///< Any of them begins the calls. The first is the usual one.
  bool bare = false;                        ///< Calls that begin the answer need no opener, and usually have none.
  std::string_view before_first{};
  std::string_view between{};
  std::string_view after_last{};
  std::string_view before_name{};
  std::string_view after_name{};
  std::string_view after_arguments{};

  /// Without it, the arguments are one object.
  std::optional<parameter_frame> parameters{};

  /// With it, that object has bare keys, and each string stands between two of these with no escapes. Otherwise it is
  /// JSON.
  std::string_view string_mark{};

  std::optional<message_frame> messages{};

  /// Whether the name stands in a JSON string, and is escaped like one.
  bool escapes_name() const { return before_name.ends_with('"'); }
};

}  // namespace moraine
