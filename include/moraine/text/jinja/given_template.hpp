// What may stand in place of a template's file, as in llama.cpp: the name of a common format, or the template itself.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "moraine/core/error.hpp"

namespace moraine::detail {

/// A format in which each message is an opening, its text and an ending. The parts are Jinja expressions of `role`.
struct turn_format {
  static constexpr std::string_view whole = "message.content", trimmed = "message.content|trim";

  std::string_view name, opening, text, ending;
  bool has_system = true;
};

inline constexpr std::array turn_formats{
    turn_format{"chatml", R"('<|im_start|>' + role + '\n')", turn_format::whole, R"('<|im_end|>\n')"},
    turn_format{"llama3", R"('<|start_header_id|>' + role + '<|end_header_id|>\n\n')", turn_format::trimmed,
                "'<|eot_id|>'"},
    turn_format{"gemma", R"('<start_of_turn>' + ('model' if role == 'assistant' else role) + '\n')",
                turn_format::trimmed, R"('<end_of_turn>\n')", false},
    turn_format{"phi3", R"('<|' + role + '|>\n')", turn_format::whole, R"('<|end|>\n')"},
    turn_format{"phi4", "'<|im_start|>' + role + '<|im_sep|>'", turn_format::whole, "'<|im_end|>'"},
    turn_format{"zephyr", R"('<|' + role + '|>\n')", turn_format::whole, R"('<|endoftext|>\n')"},
    turn_format{"granite", "'<|start_of_role|>' + role + '<|end_of_role|>'", turn_format::whole,
                R"('<|end_of_text|>\n')"},
    turn_format{"command-r",
                "'<|START_OF_TURN_TOKEN|>' + "
                "{'system': '<|SYSTEM_TOKEN|>', 'user': '<|USER_TOKEN|>', 'assistant': '<|CHATBOT_TOKEN|>'}[role]",
                turn_format::trimmed, "'<|END_OF_TURN_TOKEN|>'"}};

/// It shows only the roles that the format has, so all other messages are written into those. A role is spelled from
/// the template's own list, since no text of a request can be part of a control token.
inline std::string source_of(const turn_format& format, bool adds_bos) {
  return message(adds_bos ? "{{ bos_token }}" : "", "{% for message in messages %}{% for role in [",
                 format.has_system ? "'system', " : "", "'user', 'assistant'] if role == message.role %}{{ ",
                 format.opening, " }}{{ ", format.text, " }}{{ ", format.ending, " }}{% endfor %}{% endfor %}",
                 "{% if add_generation_prompt %}{% set role = 'assistant' %}{{ ", format.opening, " }}{% endif %}");
}

/// Empty if there is such a file, or if `given` can be nothing else. `adds_bos`: the model's texts begin with one.
inline std::optional<std::string> template_without_file(const std::filesystem::path& given, bool adds_bos) {
  if (std::error_code absent; exists(given, absent)) return std::nullopt;
  const std::u8string letters = given.u8string();
  const std::string text(letters.begin(), letters.end());
  const auto named = std::ranges::find(turn_formats, text, &turn_format::name);
  if (named != turn_formats.end()) return source_of(*named, adds_bos);
  return text.find("{{") != text.npos ? std::optional(text) : std::nullopt;
}

}  // namespace moraine::detail
