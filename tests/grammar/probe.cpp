// Answers questions about constraints, a line of JSON each, far sooner than a model could. probe.py has the fields.
#include <boost/json.hpp>
#include <iostream>
#include <limits>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "moraine/chat/output_parser.hpp"
#include "moraine/chat/syntax/list.hpp"
#include "moraine/core/error.hpp"
#include "moraine/grammar/grammar.hpp"

namespace moraine {
namespace {

namespace json = boost::json;

constexpr token end_token = 256;

/// Token N is the byte N. The others are the end, and `words`, which are lists of bytes.
answer_syntax make_syntax(const detail::chat_syntax& chat, const json::value& words) {
  answer_syntax syntax{.spellings = {}, .end_tokens = {end_token}, .frame = chat.frame};
  for (int byte = 0; byte < end_token; ++byte) syntax.spellings.emplace_back(1, static_cast<char>(byte));
  syntax.spellings.emplace_back();
  for (const auto& bytes : json::value_to<std::vector<std::vector<unsigned char>>>(words)) {
    syntax.spellings.emplace_back(bytes.begin(), bytes.end());
  }
  return syntax;
}

answer_rules read_rules(const json::object& question) {
  const auto text = [&](const char* name) { return std::string(question.at(name).as_string()); };
  const bool strict = question.at("strict").as_bool();
  answer_rules rules{.call_required = question.contains("required"), .parallel_calls = question.contains("parallel")};
  if (question.contains("schema")) rules.format = json_format{question.at("schema"), strict};
  if (question.contains("regex")) rules.format = regex_format{text("regex")};
  if (question.contains("gbnf")) rules.format = gbnf_format{text("gbnf")};
  if (question.contains("choices"))
    rules.format = choice_format{json::value_to<std::vector<std::string>>(question.at("choices"))};
  for (const auto& tool : question.at("tools").as_array()) {
    if (strict) rules.strict_tools[std::string(tool.at("function").at("name").as_string())] = "tool";
  }
  return rules;
}

class probe {
 public:
  probe(const detail::chat_syntax& chat, const json::value& words) : chat_(chat), syntax_(make_syntax(chat, words)) {}

  json::object answer(const json::object& question) try {
    if (question.contains("release")) held_.clear();
    const answer_rules rules = read_rules(question);
    const json::array& tools = question.at("tools").as_array();
    std::shared_ptr<constraint> unused = formats_.constrain(rules, tools);
    if (question.contains("hold")) held_.push_back(unused);
    has_header_ = chat_.frame.messages && !question.contains("begun");
    const auto fresh = [&] {
      auto made = unused ? std::exchange(unused, nullptr) : formats_.constrain(rules, tools);
      if (has_header_) made->expect_header();
      return made;
    };
    guessing_.reset();
    if (const auto* guessing = question.if_contains("guessing")) guessing_ = guessing->as_bool();
    checked_ = question.contains("last") ? question.at("last").to_number<int>() : std::numeric_limits<int>::max();
    random_.seed(question.at("seed").to_number<unsigned>());
    json::array verdicts;
    json::array walks;
    for (const auto& text : question.at("texts").as_array()) {
      const bool writable = may_write(*fresh(), text.as_string(), question.at("masks").as_bool());
      verdicts.push_back(writable ? read_back(text.as_string(), tools) : nullptr);
    }
    for (int i = question.at("walks").to_number<int>(); i > 0; --i) walks.push_back(walk(*fresh(), tools));
    return {{"texts", verdicts}, {"walks", walks}};
  } catch (const error& refusal) {
    return {{"error", refusal.what()}};
  }

 private:
  static constexpr int max_walk = 400;

  std::vector<token> allowed(constraint& rules, bool is_walk = false) const {
    std::vector<std::uint32_t> mask((syntax_.spellings.size() + 31) / 32);
    rules.mask(mask);
    if (guessing_ || is_walk) rules.avoid_detours(mask, guessing_.value_or(false));
    std::vector<token> ids;
    for (token id = 0; id < std::ssize(syntax_.spellings); ++id) {
      if (mask[id / 32] >> id % 32 & 1) ids.push_back(id);
    }
    return ids;
  }

  template <class Value>
  Value any_of(const std::vector<Value>& values) {
    return values[random_() % values.size()];
  }

  /// With `masks`, the text is cut into tokens at random, and each must be in its mask.
  bool may_write(constraint& rules, std::string_view text, bool masks) {
    while (!text.empty()) {
      std::vector<token> fitting{static_cast<unsigned char>(text[0])};
      for (token id = end_token + 1; masks && id < std::ssize(syntax_.spellings); ++id) {
        if (text.starts_with(syntax_.spellings[id])) fitting.insert(fitting.end(), 3, id);
      }
      const token next = any_of(fitting);
      if (masks && std::ssize(text) <= checked_ && !std::ranges::binary_search(allowed(rules), next)) return false;
      try {
        rules.accept(next);
      } catch (const bad_request&) {
        if (masks) throw;
        return false;
      }
      text.remove_prefix(syntax_.spellings[next].size());
    }
    return std::ranges::binary_search(allowed(rules), end_token);
  }

  /// Takes any path, but often one that closes something. Null if the answer gets too long.
  json::value walk(constraint& rules, const json::array& tools) {
    std::string text;
    try {
      for (int i = 0; i < max_walk; ++i) {
        const std::vector<token> ids = allowed(rules, true);
        std::vector<token> closing = ids;
        std::erase_if(closing, [&](token id) {
          const std::string& spelling = syntax_.spellings[id];
          const std::string_view mark = chat_.frame.string_mark;
          if (!mark.empty() && id != end_token)
            return spelling != mark && std::string_view("]},:").find(spelling) == mark.npos;
          return id != end_token && spelling.find_first_of("\"]},>") == std::string::npos;
        });
        const token next = any_of(!closing.empty() && static_cast<int>(random_() % 100) < 25 + i ? closing : ids);
        if (next == end_token) return read_back(text, tools);
        rules.accept(next);
        text += syntax_.spellings[next];
      }
    } catch (const bad_request& refusal) {
      throw error(detail::message(refusal.what(), " after ", detail::to_valid_utf8(text)));
    }
    return nullptr;
  }

  /// As a client would get it.
  json::value read_back(std::string_view text, const json::array& tools) const {
    if (detail::to_valid_utf8(text) != text) throw error("an answer is not UTF-8");
    json::array calls;
    if (tools.empty() && !has_header_) return {{"text", text}, {"calls", calls}};
    const auto start = has_header_ ? detail::reply_phase::undecided : detail::reply_phase::content;
    detail::output_parser parser({.syntax = &chat_, .setting = {{start}, detail::signatures_of(tools), true}});
    std::string content;
    // A constraint is not shown the reasoning, so its end is missing here.
    const std::string_view thought = chat_.reasoning.open;
    const std::size_t reasons =
        has_header_ && text.substr(0, 48).find(thought) != text.npos ? text.find(thought) + thought.size() : 0;
    for (const auto& part :
         {parser.push(text.substr(0, reasons)), parser.push(reasons > 0 ? chat_.reasoning.close : ""),
          parser.push(text.substr(reasons)), parser.finish()}) {
      content += part.content;
      for (const call_piece& piece : part.calls) {
        if (piece.index == std::ssize(calls)) calls.push_back(json::array{piece.name, ""});
        calls.back().at(1).as_string() += piece.arguments;
      }
    }
    return {{"text", content}, {"calls", calls}, {"written", text}};
  }

  const detail::chat_syntax& chat_;
  answer_syntax syntax_;
  grammars formats_{syntax_};
  std::mt19937 random_;
  std::vector<std::shared_ptr<constraint>> held_;
  std::optional<bool> guessing_;
  bool has_header_ = false;
  int checked_ = 0;  // Bytes at the end of a text.
};

}  // namespace
}  // namespace moraine

/// The argument is a template's text, which selects the syntax. The first line has the words.
int main(int count, char** arguments) try {
  const boost::json::parse_options exactly{.max_depth = 256, .numbers = boost::json::number_precision::precise};
  std::string line;
  std::getline(std::cin, line);
  moraine::probe answers(moraine::detail::find_syntax({arguments[count - 1]}), boost::json::parse(line));
  while (std::getline(std::cin, line)) {
    std::cout << answers.answer(boost::json::parse(line, {}, exactly).as_object()) << '\n' << std::flush;
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
