// What becomes of each field of a request. There is one table for each API, in field_rules.cpp.
#pragma once

#include <boost/json/array.hpp>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "api/fields.hpp"

namespace moraine::server {

enum class treatment {
  obeyed,
  read,      ///< Obeyed, as part of the prompt. So its size is for a `prompt_budget` to judge.
  harmless,  ///< The answer is what the client meant without it.
  refused,   ///< Unless its value asks for nothing.
};

struct field_rule {
  treatment how;
  /// Between spaces. `a.b` is a member of the object `a`, or of each in the list `a`. If no rule names a member of a
  /// field, the field's own rule covers them all.
  std::string_view names;
  /// A JSON list of the values that ask for nothing. By default: false, whatever is empty, and numbers up to 0.
  std::string_view idle{};
};

class field_table {
 public:
  static constexpr std::size_t max_setting_bytes = std::size_t{8} << 20;  ///< As `prompt_budget` counts them.

  /// A later rule replaces an earlier one for the same field.
  field_table(std::initializer_list<std::span<const field_rule>> groups);

  /// Throws `bad_request` for a field that is refused or too large.
  /// Clients add fields with every release, so unknown ones are only logged.
  void check(const fields& body) const;

 private:
  struct entry {
    treatment how = treatment::obeyed;
    std::optional<boost::json::array> idle{};
    bool has_members = false;
  };

  void check(const fields& owner, const std::string& prefix, std::string& unknown) const;

  std::map<std::string, entry, std::less<>> entries_;
};

namespace field_rules {
extern const field_table chat, completions, llama, ollama_chat, ollama_raw, messages, responses;
}

}  // namespace moraine::server
