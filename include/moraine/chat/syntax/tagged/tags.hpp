// The tags that Qwen's, Granite's and similar syntaxes share.
#pragma once

#include <string_view>

#include "moraine/chat/reply/call_text.hpp"

namespace moraine::detail::syntax::tagged {

inline constexpr std::string_view think_open = "<think>";
inline constexpr std::string_view think_close = "</think>";
inline constexpr std::string_view long_think_close = "</thinking>";
inline constexpr std::string_view think_stem = "<thin";  // Of any tag that one like those two may rightly close.

inline constexpr std::string_view call_open = "<tool_call>";
inline constexpr std::string_view call_close = "</tool_call>";
inline constexpr std::string_view list_open = "<|tool_call|>";

inline constexpr std::string_view function_open = "<function=";
inline constexpr std::string_view function_close = "</function>";
inline constexpr std::string_view parameter_open = "<parameter=";
inline constexpr std::string_view parameter_close = "</parameter>";
inline constexpr std::string_view parameter_stem = "<param";

inline bool take_call_open(cursor& in) {
  return in.take(list_open) || in.take("<function_call>") || take_like(in, call_open);
}

inline bool take_call_close(cursor& in) { return in.take("</function_call>") || take_like(in, call_close); }
inline bool take_parameter_close(cursor& in) { return in.take("</param>") || take_like(in, parameter_close); }

/// `<NAME>`, or with `lead` "</" its closing tag.
inline bool take_tag(cursor& in, std::string_view lead, std::string_view name) {
  cursor end = in;
  if (!end.take(lead) || !end.take(name) || !end.take(">")) return false;
  in = end;
  return true;
}

}  // namespace moraine::detail::syntax::tagged
