// The rules of a grammar in XGrammar's EBNF, as they are being written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/error.hpp"

namespace moraine::server::ebnf {

/// A grammar is past one of its limits.
class grammar_too_large : public error {
 public:
  using error::error;
};

/// A sequence in EBNF, with the rules that it cannot do without.
struct phrase {
  std::string text = "\"\"";
  std::vector<std::size_t> needs{};

  static std::string quoted(std::string_view bytes) {
    std::string text = "\"";
    for (const unsigned char byte : bytes) {
      if (byte < ' ' || byte == 0x7F) {
        text += {'\\', 'u', '0', '0', "01234567"[byte >> 4], "0123456789abcdef"[byte & 15]};
        continue;
      }
      if (byte == '"' || byte == '\\') text += '\\';
      text += static_cast<char>(byte);
    }
    return text + '"';
  }

  static phrase literal(std::string_view bytes) { return {quoted(bytes)}; }
  static phrase regex(std::string_view pattern, std::string_view options = {}) {
    return {"Regex(" + quoted(pattern) + std::string(options) + ")"};
  }

  /// `most` is negative for no limit.
  phrase repeated(long least, long most) const {
    if (most == 0) return {};
    return {detail::message('(', text, "){", least, ',', most < 0 ? "" : std::to_string(most), '}'), needs};
  }

  friend phrase operator+(phrase left, const phrase& right) {
    left.text += ' ' + right.text;
    left.needs.insert(left.needs.end(), right.needs.begin(), right.needs.end());
    return left;
  }
};

class rule_list {
 public:
  static constexpr std::size_t max_bytes = 512 << 10;

  /// A rule that matches nothing until it is defined. `options` and `lookahead` are in EBNF.
  phrase declare(std::string options = {}, std::string lookahead = {}) {
    rules_.push_back({std::move(options), std::move(lookahead)});
    return {name(rules_.size() - 1), {rules_.size() - 1}};
  }

  phrase define(const phrase& declared, std::vector<phrase> choices) {
    for (const phrase& choice : choices) grow(choice.text.size() + 8);
    rules_[declared.needs[0]].choices = std::move(choices);
    return declared;
  }

  phrase either(std::vector<phrase> choices) { return define(declare(), std::move(choices)); }

  /// Calls `make` once for each key.
  template <class Make>
  phrase shared(const std::string& key, Make make) {
    if (const auto found = shared_.find(key); found != shared_.end()) return found->second;
    return shared_[key] = make();
  }

  /// Takes in a whole grammar that XGrammar made from a schema. Its rules are named `root...` and `basic_...`.
  phrase import(const std::string& grammar) {
    const std::string prefix = detail::message('i', imported_.size());
    for (std::size_t at = 0; at < grammar.size(); ++at) {
      const std::string_view rest = std::string_view(grammar).substr(at);
      if (rest.starts_with("root") || rest.starts_with("basic_")) imported_ += prefix;
      imported_ += grammar[at];
    }
    grow(grammar.size());
    return {prefix + "root"};
  }

  /// Whether some finite text matches. Every rule that it needs must have been defined.
  bool can_end(const phrase& some) {
    for (bool changed = true; changed;) {
      changed = false;
      const auto visit = [&](rule& each) {
        if (each.ends || std::ranges::none_of(each.choices, [&](const phrase& choice) { return ends(choice); })) return;
        each.ends = changed = true;
      };
      std::for_each(rules_.begin(), rules_.end(), visit);
      std::for_each(rules_.rbegin(), rules_.rend(), visit);
    }
    return ends(some);
  }

  /// Leaves out the choices that cannot end, so that no answer can start down one.
  std::string print(const phrase& root) {
    can_end(root);
    std::string text = "root ::= " + root.text + '\n';
    for (std::size_t i = 0; i < rules_.size(); ++i) {
      if (!rules_[i].ends) continue;
      std::string separator = name(i) + rules_[i].options + " ::= ";
      for (const phrase& choice : rules_[i].choices) {
        if (ends(choice)) text += std::exchange(separator, " | ") + choice.text;
      }
      text += rules_[i].lookahead + '\n';
    }
    return text + imported_;
  }

 private:
  struct rule {
    std::string options;
    std::string lookahead;
    std::vector<phrase> choices{};
    bool ends = false;
  };

  static std::string name(std::size_t index) { return 'r' + std::to_string(index); }

  bool ends(const phrase& some) const {
    return std::ranges::all_of(some.needs, [&](std::size_t index) { return rules_[index].ends; });
  }

  void grow(std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > max_bytes) {
      throw grammar_too_large(detail::message("its grammar exceeds ", max_bytes >> 10, " KiB"));
    }
  }

  std::vector<rule> rules_;
  std::map<std::string, phrase> shared_;
  std::string imported_;
  std::size_t bytes_ = 0;
};

}  // namespace moraine::server::ebnf
