// Grammars in Lark's notation, in which clients describe the input of a custom tool.
#pragma once

#include <algorithm>
#include <boost/json/parse.hpp>
#include <cctype>
#include <format>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::server {

class lark_grammar {
 public:
  /// A regular expression for the rule `start`. None for a grammar that is faulty, recursive or very large, or that has
  /// flags or any directive but the import of a common terminal.
  static std::optional<std::string> as_pattern(std::string_view source) {
    lark_grammar grammar;
    std::string pattern;
    if (source.size() > max_bytes || !grammar.read(source) || !grammar.expand("start", pattern, 0)) return std::nullopt;
    return pattern;
  }

 private:
  static constexpr std::size_t max_bytes = 64 << 10;
  static constexpr int max_depth = 32;

  struct piece {
    std::string text;  ///< Part of a pattern, or the name of a rule.
    bool is_rule = false;
  };

  bool take(std::string_view word) {
    const bool found = rest_.starts_with(word);
    if (found) rest_.remove_prefix(word.size());
    return found;
  }

  std::string_view take_first(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_any_of(std::string_view bytes) { return take_first(rest_.find_first_not_of(bytes)); }

  std::string_view take_name() {
    take_any_of(" \t");
    return take_first(
        std::ranges::find_if_not(rest_, [](unsigned char byte) { return std::isalnum(byte) || byte == '_'; }) -
        rest_.begin());
  }

  /// With the marks at both ends. Empty if the second is missing.
  std::string_view take_enclosed() {
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    return take_first(end < rest_.size() ? end + 1 : 0);
  }

  void skip(std::string_view blanks) {
    for (take_any_of(blanks); rest_.starts_with("//") || rest_.starts_with('#'); take_any_of(blanks))
      take_first(rest_.find('\n'));
  }

  bool read(std::string_view source) {
    rest_ = source;
    std::vector<piece>* rule = nullptr;
    for (skip(" \t\r\n"); !rest_.empty(); skip(" \t\r\n")) {
      if (take("%import common.")) {
        if (!import_common(take_name())) return false;
        continue;
      }
      if (!rest_.starts_with('|')) {
        take_any_of("?!");
        rule = &rules_[std::string(take_name())];
        take_any_of(".0123456789 ");  // A priority.
        if (!rule->empty() || !take(":")) return false;
      }
      for (skip(" \t\r"); !rest_.empty() && rest_[0] != '\n'; skip(" \t\r")) {
        if (!rule || !read_piece(*rule)) return false;
      }
    }
    return true;
  }

  bool import_common(std::string_view name) {
    static const std::map<std::string_view, std::string_view> common{
        {"LF", R"(\n)"},
        {"CR", R"(\r)"},
        {"NEWLINE", R"((?:\r?\n)+)"},
        {"WS", R"([ \t\f\r\n]+)"},
        {"WS_INLINE", R"([ \t]+)"},
        {"DIGIT", R"(\d)"},
        {"INT", R"(\d+)"},
        {"SIGNED_INT", R"([+-]?\d+)"},
        {"NUMBER", R"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)"},
        {"LETTER", "[a-zA-Z]"},
        {"WORD", "[a-zA-Z]+"},
        {"CNAME", R"([a-zA-Z_]\w*)"}};
    const auto found = common.find(name);
    if (found != common.end()) rules_[std::string(name)] = {{std::string(found->second)}};
    return found != common.end();
  }

  std::optional<std::string> take_string() {
    boost::system::error_code failed;
    const auto text = boost::json::parse(take_enclosed(), failed);
    if (!text.is_string()) return std::nullopt;
    std::string pattern;
    for (const unsigned char byte : text.get_string()) {
      pattern +=
          byte >= 0x80 || std::isalnum(byte) ? std::string(1, static_cast<char>(byte)) : std::format("\\x{:02x}", byte);
    }
    return pattern;
  }

  bool read_piece(std::vector<piece>& rule) {
    const auto add = [&](std::string text) {
      rule.push_back({std::move(text)});
      return true;
    };
    if (take("->")) return !take_name().empty();  // It only names a node of the tree.
    if (take("(") || take("[")) return add("(?:");
    if (take("]")) return add(")?");
    if (std::string_view(")|*+?").find(rest_[0]) != std::string_view::npos) return add(std::string(take_first(1)));
    if (rest_[0] == '{') return add(std::string(take_any_of("{0123456789,}")));
    if (take("~")) {
      const std::string least(take_name());
      return add('{' + least + ',' + (take("..") ? std::string(take_name()) : least) + '}');
    }
    if (rest_[0] == '"' || rest_[0] == '/') {
      const std::optional<std::string> first = rest_[0] == '"' ? take_string() : take_pattern();
      const std::optional<std::string> last = take("..") ? take_string() : "";
      const bool has_flags = !rest_.empty() && std::isalpha(static_cast<unsigned char>(rest_[0]));
      return first && last && !has_flags &&
             add(last->empty() ? "(?:" + *first + ')' : '[' + *first + '-' + *last + ']');
    }
    return !rule.emplace_back(piece{std::string(take_name()), true}).text.empty();
  }

  std::optional<std::string> take_pattern() {
    const std::string_view text = take_enclosed();
    return text.size() > 2 ? std::optional<std::string>(text.substr(1, text.size() - 2)) : std::nullopt;
  }

  bool expand(const std::string& name, std::string& pattern, int depth) const {
    const auto rule = rules_.find(name);
    if (rule == rules_.end() || depth > max_depth) return false;
    pattern += "(?:";
    for (const piece& each : rule->second) {
      if (!each.is_rule) pattern += each.text;
      if (pattern.size() > max_bytes || (each.is_rule && !expand(each.text, pattern, depth + 1))) return false;
    }
    pattern += ')';
    return true;
  }

  std::string_view rest_;
  std::map<std::string, std::vector<piece>> rules_;
};

}  // namespace moraine::server
