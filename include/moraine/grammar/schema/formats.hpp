// The strings that a schema's `format` allows.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "moraine/grammar/text/regex.hpp"

namespace moraine::detail::grammar {

/// RFC 3339, with a leap second only in UTC.
inline void add_time_patterns(std::map<std::string_view, std::string>& patterns) {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
                           R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
                           fourth + "|" + fourth + "00)-02-29)";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time =
      "(" + clock + R"(:[0-5]\d(\.\d+)?([Zz]|[+-])" + clock + R"()|23:59:60(\.\d+)?([Zz]|[+-]00:00)))";
  // As in ISO 8601, any unit may be left out.
  const std::string hours = R"(T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S))";
  patterns["date"] = date;
  patterns["time"] = time;
  patterns["date-time"] = date + "[Tt]" + time;
  patterns["duration"] = R"(P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)()" + hours + ")?|" + hours + R"(|\d+W))";
}

/// RFC 3986 and RFC 5321.
inline void add_address_patterns(std::map<std::string_view, std::string>& patterns) {
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = byte + "(\\." + byte + "){3}";
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int count) { return message("(", group, ":){", count, "}"); };
  const auto up_to = [&](int count) {
    return count == 0 ? "" : message("((", group, ":){0,", count - 1, "}", group, ")?");
  };
  const std::string last_two = "(" + group + ":" + group + "|" + ipv4 + ")";
  std::string ipv6 = "((" + groups(6);
  for (int before = 0; before <= 5; ++before) ipv6 += "|" + up_to(before) + "::" + groups(5 - before);
  ipv6 += ")" + last_two + "|" + up_to(6) + "::" + group + "|" + up_to(7) + "::)";

  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  const std::string host = label + "(\\." + label + ")*";
  const std::string atom = "[\\w!#$%&'*+/=?^`{|}~-]+";
  const auto letter = [](std::string_view more) { return message("([\\w.~!$&'()*+,;=", more, "-]|%[0-9a-fA-F]{2})"); };
  const std::string authority = "//(" + letter(":") + "*@)?(\\[" + ipv6 + "\\]|" + letter("") + "*)(:\\d*)?";
  const std::string segments = "(/" + letter(":@") + "*)*";
  const auto path = [&](std::string_view first) {
    return "(" + authority + segments + "|/(" + letter(":@") + "+" + segments + ")?|" + letter(first) + "+" + segments +
           ")?(\\?" + letter(":@/?") + "*)?(#" + letter(":@/?") + "*)?";
  };
  patterns["ipv4"] = ipv4;
  patterns["ipv6"] = ipv6;
  patterns["hostname"] = host;
  patterns["email"] = "(" + atom + "(\\." + atom + R"re()*|"([ !#-\[\]-~]|\\[ -~])*")@()re" + host + "|\\[(" + ipv4 +
                      "|IPv6:" + ipv6 + ")\\])";
  patterns["uri"] = "[a-zA-Z][a-zA-Z0-9+.-]*:" + path(":@");
  patterns["uri-reference"] = patterns["uri"] + "|" + path("@");
}

/// As JSON Schema says, a format that it does not define allows any string. Throws `unenforceable`.
inline language_ptr language_of_format(std::string_view format) {
  static const auto patterns = [] {
    std::map<std::string_view, std::string> all{{"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
                                                {"json-pointer", "(/([^~]|~[01])*)?"}};
    add_time_patterns(all);
    add_address_patterns(all);
    return all;
  }();
  for (const char* other :
       {"idn-email", "idn-hostname", "iri", "iri-reference", "regex", "relative-json-pointer", "uri-template"}) {
    if (format == other) throw unenforceable(quote(format) + " is not among the formats that are checked");
  }
  const auto found = patterns.find(format);
  if (found == patterns.end()) return language::everything();

  static std::mutex mutex;
  static std::map<std::string_view, language_ptr> made;
  const std::lock_guard lock(mutex);
  language_ptr& kept = made[found->first];
  if (!kept) {
    budget own;
    kept = regex_parser::whole(found->second, own);
  }
  return kept;
}

}  // namespace moraine::detail::grammar
