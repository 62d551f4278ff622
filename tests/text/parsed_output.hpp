// Runs the output parser, and checks what must hold for any text. The unit tests and the fuzzer share it.
#pragma once

#include <boost/json/parse.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "moraine/chat/output_parser.hpp"

namespace moraine::test {

inline const std::vector<detail::tool_signature>& example_tools() {
  static const auto tools = detail::signatures_of(boost::json::parse(R"([{"function": {"name": "ls"}},
    {"function": {"name": "edit", "parameters": {
      "$defs": {"list of": {"type": "array"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "integer"}]}},
      "properties": {
        "text": {"type": "string"}, "line": {"type": "integer"}, "note": {"type": ["string", "null"]},
        "options": {"anyOf": [{"type": "object"}, {"type": "null"}]}, "flag": {"oneOf": [{"type": "boolean"}]},
        "sizes": {"$ref": "#/$defs/list%20of"}, "mode": {"enum": ["1", "2"]}, "loop": {"$ref": "#/$defs/loop"}}}}},
    {"function": {"name": "run_shell", "parameters": {
      "properties": {"command": {"type": "string"}}, "required": ["command"]}}}])")
                                                      .get_array());
  return tools;
}

/// The deltas joined, with one piece for each call.
struct parsed_output : detail::reply_part {
  void add(const detail::reply_part& next) {
    reasoning += checked(next.reasoning);
    content += checked(next.content);
    for (const call_piece& piece : next.calls) {
      const bool first = !piece.name.empty();
      require(first || (!calls.empty() && !calls.back().complete), "a call begins with its name");
      if (first) calls.push_back({static_cast<int>(calls.size()), piece.name});
      require(piece.index == calls.back().index, "calls come one after another");
      calls.back().arguments += checked(piece.arguments);
      calls.back().complete = piece.complete;
      if (piece.complete) boost::json::parse(calls.back().arguments, {}, {.max_depth = 64}).as_object();
    }
  }

  std::string shown() const {
    std::string text = reasoning + '|' + content + '|';
    for (const call_piece& call : calls) text += call.name + '(' + call.arguments + (call.complete ? ")" : "");
    return text;
  }

  static void require(bool holds, const char* rule) {
    if (!holds) throw std::logic_error(rule);
  }

  static std::string_view checked(std::string_view text) {
    require(detail::to_valid_utf8(text) == text, "every delta is UTF-8");
    return text;
  }
};

/// `cuts` are ascending offsets.
inline parsed_output parse_output(detail::output_parser& parser, std::string_view bytes, std::vector<std::size_t> cuts,
                                  bool cut_short) {
  parsed_output all;
  cuts.push_back(bytes.size());
  std::size_t begin = 0;
  for (const std::size_t end : cuts) {
    all.add(parser.push(bytes.substr(begin, end - begin)));
    begin = end;
  }
  all.add(parser.finish(cut_short));
  return all;
}

}  // namespace moraine::test
