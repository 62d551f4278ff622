// The named values of a Strata config: its keys, or the flags in its `args`.
#pragma once

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "options/values.hpp"

namespace moraine::server {

/// Each value is taken once, so what remains is what was ignored.
class strata_entries {
 public:
  void set(std::string_view name, std::string value) { values_.insert_or_assign(std::string(name), std::move(value)); }

  std::optional<std::string> take(const std::string& name) {
    auto entry = values_.extract(name);
    return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
  }

  /// Throws `bad_request` for a value of another kind.
  template <class T>
  std::optional<T> take(const std::string& name, value_kind<T> kind) {
    const auto text = take(name);
    if (!text) return std::nullopt;
    auto value = kind.parse(*text);
    if (!value) throw bad_request(name, detail::message("expected ", kind.expected, ", not ", detail::quote(*text)));
    return value;
  }

  const std::map<std::string, std::string>& remaining() const { return values_; }

 private:
  std::map<std::string, std::string> values_;
};

/// A value as it would be written after a flag. Strata takes `0`, `"0,2"` and `[0, 2]` alike.
inline std::string as_flag_value(const boost::json::value& value) {
  if (value.is_string()) return std::string(value.get_string());
  if (value.is_double()) return detail::message(value.get_double());
  if (!value.is_array()) return boost::json::serialize(value);
  std::string list;
  for (const auto& element : value.get_array()) list += as_flag_value(element) + ',';
  return list.substr(0, list.size() - 1);
}

/// Adds engine flags, replacing earlier ones of the same name. Whatever follows a flag, up to the next, is its value,
/// so a flag that we do not know does no harm. A word may also hold whole flags, as in `--kv int8` or `--kv=int8`.
inline void add_strata_flags(strata_entries& flags, const std::string& list, const std::vector<std::string>& words) {
  std::string name, value;
  const auto append = [&](std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    text = text.substr(0, text.find_last_not_of(' ') + 1);
    if (text.size() >= 2 && text.starts_with('"') && text.ends_with('"')) text = text.substr(1, text.size() - 2);
    if (!value.empty() && !text.empty()) value += ' ';
    value += text;
    flags.set(name, value);
  };
  for (std::string_view word : words) {
    if (!word.starts_with("--")) {
      if (name.empty()) throw bad_request(list, "must start with a flag, not " + detail::quote(word));
      append(word);
      continue;
    }
    while (!word.empty()) {
      const std::string_view flag = word.substr(0, word.find(" --"));
      word.remove_prefix(std::min(flag.size() + 1, word.size()));
      name = flag.substr(0, flag.find_first_of(" ="));
      value.clear();
      append(flag.substr(std::min(name.size() + 1, flag.size())));
    }
  }
}

}  // namespace moraine::server
