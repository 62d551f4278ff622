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

  /// Without it, the arguments are one JSON object, and the name is escaped as within a JSON string.
  std::optional<parameter_frame> parameters{};
};

}  // namespace moraine
