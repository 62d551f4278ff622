#include "api/field_table.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <ranges>

#include "api/body.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

bool asks_for_nothing(const json::value& value, const std::optional<json::array>& idle) {
  if (!idle) {
    if (value.is_number()) return value.to_number<double>() <= 0;
    return value == false || value == "" || value == json::array() || value == json::object();
  }
  return std::ranges::any_of(*idle, [&](const json::value& each) {
    return each.is_number() && value.is_number() ? each.to_number<double>() == value.to_number<double>()
                                                 : each == value;
  });
}

}  // namespace

field_table::field_table(std::initializer_list<std::span<const field_rule>> groups) {
  for (const field_rule& rule : groups | std::views::join) {
    for (const auto word : rule.names | std::views::split(' ')) {
      const std::string name(word.begin(), word.end());
      entry& known = entries_[name];
      known.how = rule.how;
      known.idle = rule.idle.empty() ? std::nullopt : std::optional(json::parse(rule.idle).as_array());
      for (auto dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
        entries_[name.substr(0, dot)].has_members = true;
      }
    }
  }
}

void field_table::check(const fields& body) const {
  std::string unknown;
  check(body, "", unknown);
  if (!unknown.empty()) spdlog::info("ignored unknown fields:{}", unknown);
}

void field_table::check(const fields& owner, const std::string& prefix, std::string& unknown) const {
  constexpr std::size_t longest_name = 128, longest_line = 400;
  for (const auto& [name, value] : owner.object()) {
    if (value.is_null()) continue;
    const std::string path = prefix + std::string(name.substr(0, longest_name));
    const auto found = entries_.find(path);
    if (found == entries_.end()) {
      const std::string shown = ' ' + detail::quote(path);
      if (unknown.size() < longest_line && unknown.find(shown) == unknown.npos) unknown += shown;
      continue;
    }
    const entry& rule = found->second;
    if (rule.how == treatment::refused && !asks_for_nothing(value, rule.idle)) owner.refuse(name, "is not supported");
    if (rule.how == treatment::obeyed && prompt_budget::cost_of(value) > max_setting_bytes) {
      owner.refuse(name, detail::message("takes more than ", max_setting_bytes, " bytes"));
    }
    if (!rule.has_members) continue;
    if (value.is_object()) check(fields(value, owner.path_of(name)), path + '.', unknown);
    for (std::size_t i = 0; value.is_array() && i < value.get_array().size(); ++i) {
      const json::value& each = value.get_array()[i];
      if (each.is_object())
        check(fields(each, owner.path_of(name) + '[' + std::to_string(i) + ']'), path + '.', unknown);
    }
  }
}

}  // namespace moraine::server
