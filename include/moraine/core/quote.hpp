// Shows text from an untrusted file in a message.
#pragma once

#include <string>
#include <string_view>

namespace moraine::detail {

/// Quoted, cut to a line, and with everything but printable ASCII as '?', so that it cannot drive a terminal.
inline std::string quote(std::string_view text) {
  constexpr std::size_t most = 100;
  std::string shown = "\"";
  for (const char letter : text.substr(0, most)) shown += letter >= ' ' && letter <= '~' ? letter : '?';
  return shown + (text.size() > most ? "...\"" : "\"");
}

}  // namespace moraine::detail
