// The filters for HTML and URLs.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/text/jinja/call.hpp"
#include "moraine/text/jinja/printing.hpp"
#include "moraine/text/jinja/splitting.hpp"

namespace moraine::detail::jinja {

inline value safe_filter(const call& c) {
  value text = to_string(c.self, c.work);
  text.markup = true;
  return text;
}

inline value without_tags(const value& subject, budget& work) {
  const std::string_view text = subject.as_string();
  work.spend_bytes(text.size());
  text_builder out(work);
  std::size_t copied = 0;
  for (std::size_t begin = text.find('<'); begin != text.npos; begin = text.find('<', copied)) {
    const bool comment = text.substr(begin).starts_with("<!--");
    const std::size_t end = comment ? text.find("-->", begin + 4) : text.find('>', begin);
    if (end == text.npos) break;
    out.append(subject.as_text(), {copied, begin});
    copied = end + (comment ? 3 : 1);
  }
  out.append(subject.as_text(), {copied, text.size()});
  return value::string(out);
}

/// Undoes `escape`. HTML's two thousand other entities are not worth their table.
inline value without_entities(const marked_text& marked, budget& work) {
  constexpr std::pair<std::string_view, std::string_view> entities[] = {
      {"&amp;", "&"},  {"&lt;", "<"},    {"&gt;", ">"},   {"&#39;", "'"},
      {"&#34;", "\""}, {"&quot;", "\""}, {"&apos;", "'"}, {"&nbsp;", "\u00A0"}};
  const std::string_view text = marked.text();
  text_builder out(work);
  std::size_t copied = 0;
  for (std::size_t begin = text.find('&'); begin != text.npos; begin = text.find('&', begin + 1)) {
    work.spend_steps();
    const std::string_view rest = text.substr(begin);
    const auto* known =
        std::ranges::find_if(entities, [&](const auto& entity) { return rest.starts_with(entity.first); });
    if (known == std::end(entities)) {
      if (rest.size() > 2 && rest.substr(1, 2).find_first_of(" &<;") == rest.npos) lack("striptags at ", quote(rest));
      continue;
    }
    out.append(marked, {copied, begin});
    copied = begin + known->first.size();
    out.append(known->second, !marked.is_trusted({begin, copied}));
  }
  out.append(marked, {copied, text.size()});
  return value::string(out);
}

inline value striptags_filter(const call& c) {
  const value text = without_tags(to_string(c.self, c.work), c.work);
  text_builder words(c.work);
  append_joined(words, text.as_text(), cut_at_spaces(text.as_string(), -1, side::left, c.work),
                marked_text::trusted(" "));
  return without_entities(words.take(), c.work);
}

inline void append_url_quoted(text_builder& out, const value& subject, bool in_query) {
  append_escaped(out, to_string(subject, out.work()).as_text(), [&](char32_t code) -> std::optional<std::string> {
    const bool letter = (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z') || (code >= '0' && code <= '9');
    if (letter || code == '_' || code == '.' || code == '-' || code == '~' || (code == '/' && !in_query)) return {};
    if (code == ' ' && in_query) return "+";
    std::string bytes;
    std::string quoted;
    append_character(bytes, code);
    for (const char byte : bytes) quoted += {'%', "0123456789ABCDEF"[byte >> 4 & 15], "0123456789ABCDEF"[byte & 15]};
    return quoted;
  });
}

inline value urlencode_filter(const call& c) {
  text_builder out(c.work);
  if (!c.self.has_items() && !c.self.is(kind::undefined)) {
    append_url_quoted(out, c.self, false);
    return value::string(out);
  }
  std::string_view separator;
  for (const value& pair : c.self.is(kind::dict) ? entries_of(c.self, c.work) : items_of(c.self, c.work)) {
    const std::vector<value> parts = unpack(pair, 2, c.work);
    out.append(std::exchange(separator, "&"));
    append_url_quoted(out, parts[0], true);
    out.append("=");
    append_url_quoted(out, parts[1], true);
  }
  return value::string(out);
}

inline value xmlattr_filter(const call& c) {
  const collection& entries = dict_contents(c.self);
  text_builder out(c.work);
  std::string_view separator = c.flag(0, true) ? " " : "";
  for (std::size_t i = 0; i < entries.keys.size(); ++i) {
    c.work.spend_steps();
    if (entries.items[i].is(kind::none) || entries.items[i].is(kind::undefined)) continue;
    const std::string& name = entries.keys[i].as_string();
    c.work.spend_lookups(name.size());
    if (name.find_first_of(" \t\n\r\f\v/>=") != name.npos) fail(quote(name), " cannot name an attribute");
    out.append(std::exchange(separator, " "));
    out.append(escape(entries.keys[i], c.work).as_text());
    out.append("=\"");
    out.append(escape(entries.items[i], c.work).as_text());
    out.append("\"");
  }
  return value::string(out);
}

inline constexpr builtin html_filters[] = {
    {"e", [](const call& c) { return escape(c.self, c.work); }},
    {"escape", [](const call& c) { return escape(c.self, c.work); }},
    {"forceescape", [](const call& c) { return escape(convert('s', c.self, c.work), c.work); }},
    {"safe", safe_filter},
    {"striptags", striptags_filter},
    {"urlencode", urlencode_filter},
    {"xmlattr", xmlattr_filter, {"autospace"}},
};

}  // namespace moraine::detail::jinja
