// Sound replies in each syntax, with one piece of markup dropped, doubled or misspelled, and cut at every point.
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "moraine/chat/syntax/list.hpp"
#include "text/parsed_output.hpp"
#include "text/random_text.hpp"

namespace moraine::detail {
namespace {

struct reply_piece {
  enum kind {
    text,  ///< Left alone.
    tag,   ///< It may also be misspelled.
    mark,  ///< Of JSON, or a tag that is one token. It may be dropped or doubled.
  };
  std::string bytes;
  kind type = text;
};

struct sound_reply {
  sound_reply(const chat_syntax& written_in, unsigned seed) : syntax(&written_in), random(seed) {
    const call_frame& frame = written_in.frame;
    if (random.below(2) == 0) reasoning = "Is 1 < 2? Use <b>.";
    if (random.below(2) == 0 && (reasoning.empty() || frame.messages)) content = "Run `ls`.\n\n```\nls\n```";
    const std::size_t count = 1 + random.below(2);
    if (frame.messages) {
      add_messages(count);
    } else if (!frame.string_mark.empty()) {
      add_marked(count);
    } else {
      add_tagged(frame, count);
    }
  }

  /// The parts between two # are marks.
  void add(std::string_view parts) {
    for (bool is_mark = false; !parts.empty(); is_mark = !is_mark) {
      const std::string_view part = parts.substr(0, parts.find('#'));
      pieces.push_back({std::string(part), is_mark ? reply_piece::mark : reply_piece::text});
      parts.remove_prefix(std::min(part.size() + 1, parts.size()));
    }
  }

  void add_messages(std::size_t count) {
    const std::string next = "#<|end|>##<|start|>#assistant";
    if (!reasoning.empty()) add("#<|channel|>#analysis#<|message|>#" + reasoning + next);
    if (!content.empty()) add("#<|channel|>#commentary#<|message|>#" + content + next);
    while (calls.size() < count) {
      if (!calls.empty()) add(next);
      add("#<|channel|>#commentary to=functions.edit #<|constrain|>#json#<|message|>#");
      const boost::json::object arguments = new_arguments();
      add(arguments.empty() ? "{" : "#{#");
      add_members(arguments);
      add(arguments.empty() ? "}" : "#}#");
    }
  }

  void add_marked(std::size_t count) {
    const auto quoted = [](std::string_view text) { return "#<|\"|>#" + std::string(text) + "#<|\"|>#"; };
    add(reasoning.empty() ? content : "#<|channel>#thought\n" + reasoning + "\n#<channel|>#");
    if (!content.empty()) add("\n");
    while (calls.size() < count) {
      add("#<|tool_call>#call:edit{");
      const boost::json::object arguments = new_arguments();
      for (const auto& [key, value] : arguments) {
        add((key == arguments.begin()->key() ? "" : ",") + std::string(key) + ':');
        add(value.is_string()  ? quoted(value.get_string())
            : value.is_array() ? "[1," + quoted("x") + "#]#"
                               : boost::json::serialize(value));
      }
      add("#}##<tool_call|>#");
    }
  }

  void add_tagged(const call_frame& frame, std::size_t count) {
    if (!reasoning.empty()) {
      start = reply_phase::reasoning;
      pieces = {{reasoning + '\n'}, {"</think>", reply_piece::tag}, {"\n\n"}};
    }
    if (!content.empty()) pieces.push_back({content + "\n\n"});
    while (calls.size() < count) {
      if (!calls.empty()) pieces.push_back({frame.between[0] == '\n' ? "\n" : std::string(frame.between)});
      const bool is_wrapped = frame.before_first == "\n";
      if (is_wrapped || (calls.empty() && !frame.bare))
        pieces.push_back({std::string(frame.openers[0]), reply_piece::tag});
      if (is_wrapped || calls.empty()) pieces.push_back({std::string(frame.before_first)});
      const boost::json::object arguments = new_arguments();
      frame.parameters ? add_xml(arguments) : add_json(arguments, frame.bare ? "parameters" : "arguments");
      if (is_wrapped) pieces.insert(pieces.end(), {{"\n"}, {"</tool_call>", reply_piece::tag}});
    }
    if (frame.after_last == "]") pieces.push_back({"]", reply_piece::mark});
  }

  boost::json::object new_arguments() {
    boost::json::object arguments;
    if (random.below(4) > 0)
      arguments["text"] = 'a' + random.join({"b c", "\n", "\"", "\\", "<b>", "é", "{}", ", ", "'"}, 4);
    if (random.below(2) > 0) arguments["line"] = random.below(100);
    if (random.below(3) == 0) arguments["sizes"] = boost::json::array{1, "x"};
    return calls.emplace_back(arguments);
  }

  void add_xml(const boost::json::object& arguments) {
    pieces.insert(pieces.end(), {{"<function=", reply_piece::tag}, {"edit>\n"}});
    for (const auto& [key, value] : arguments) {
      const std::string text = value.is_string() ? std::string(value.get_string()) : boost::json::serialize(value);
      pieces.insert(pieces.end(), {{"<parameter=", reply_piece::tag},
                                   {std::string(key) + ">\n"},
                                   {text + '\n'},
                                   {"</parameter>", reply_piece::tag},
                                   {"\n"}});
    }
    pieces.push_back({"</function>", reply_piece::tag});
  }

  void add_word(const std::string& text, std::string_view after) { add("#\"#" + text + "#\"#" + std::string(after)); }

  void add_members(const boost::json::object& arguments) {
    for (const auto& [key, value] : arguments) {
      if (key != arguments.begin()->key()) add("#,# ");
      add_word(key, "#:# ");
      value.is_string() ? add_word(json_escaped(value.get_string()), "") : add(boost::json::serialize(value));
    }
  }

  void add_json(const boost::json::object& arguments, const std::string& member) {
    add("#{#");
    add_word("name", "#:# ");
    add_word("edit", "#,# ");
    add_word(member, "#:# #{#");
    add_members(arguments);
    add("#}##}#");
  }

  std::string with(std::size_t index, const std::string& bytes) const {
    std::string text;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const bool is_empty_line = i == index + 1 && bytes.empty() && pieces[i].bytes == "\n";
      if (!is_empty_line) text += i == index ? bytes : pieces[i].bytes;
    }
    return text;
  }

  /// The start of a tag with a label is only misspelled.
  std::vector<std::string> slips(const reply_piece& piece) {
    std::vector<std::string> made;
    const std::string& sound = piece.bytes;
    if (!sound.ends_with('=')) made = {"", sound + sound};
    if (piece.type == reply_piece::mark) return made;
    if (!sound.ends_with('=')) made.push_back(sound + '\n' + sound);
    const std::size_t at = 2 + random.below(sound.size() - 4);
    if (sound.starts_with("<|")) return made;  // It is one token.
    made.push_back(std::string(sound).erase(at, 1));
    made.push_back(std::string(sound).insert(at, "x"));
    made.push_back(std::string(sound).replace(at, 1, "z"));
    made.push_back(std::string(sound).replace(at, 2, {sound[at + 1], sound[at]}));
    if (!sound.ends_with('=')) made.push_back(sound.substr(0, sound.size() - 1));
    return made;
  }

  test::parsed_output parse(std::string_view text, bool by_bytes, bool cut) const {
    output_parser parser({.syntax = syntax, .setting = {{start}, test::example_tools()}});
    std::vector<std::size_t> cuts(by_bytes ? text.size() : 0);
    std::iota(cuts.begin(), cuts.end(), 0);
    return test::parse_output(parser, text, cuts, cut);
  }

  /// How many calls are complete, or -1 if one of those is not what was meant.
  int count_meant(const test::parsed_output& got) const {
    int count = 0;
    auto meant = calls.begin();
    for (const call_piece& call : got.calls) {
      if (!call.complete) continue;
      meant = std::find(meant, calls.end(), boost::json::parse(call.arguments).get_object());
      if (meant++ == calls.end() || call.name != "edit") return -1;
      ++count;
    }
    return count;
  }

  const chat_syntax* syntax;
  test::random_text random;
  reply_phase start = reply_phase::undecided;
  std::vector<reply_piece> pieces;
  std::string reasoning;
  std::string content;
  std::vector<boost::json::object> calls;
};

BOOST_AUTO_TEST_SUITE(markup)

BOOST_AUTO_TEST_CASE(one_slip_costs_nothing) {
  for (const auto& each : syntax::all) {
    for (unsigned seed = 0; seed < 25; ++seed) {
      sound_reply reply(each(), seed);
      for (std::size_t i = 0; i < reply.pieces.size(); ++i) {
        if (reply.pieces[i].type == reply_piece::text) continue;
        for (const std::string& slip : reply.slips(reply.pieces[i])) {
          const std::string text = reply.with(i, slip);
          const auto got = reply.parse(text, false, false);
          BOOST_TEST_CONTEXT(text << "\ngave " << got.shown()) {
            BOOST_TEST(got.shown() == reply.parse(text, true, false).shown());
            BOOST_TEST((got.reasoning == reply.reasoning && got.content == reply.content &&
                        reply.count_meant(got) == std::ssize(reply.calls)));
          }
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_limit_anywhere_leaves_no_markup_and_no_false_call) {
  for (const auto& each : syntax::all) {
    for (unsigned seed = 0; seed < 6; ++seed) {
      const sound_reply reply(each(), seed);
      const std::string whole = reply.with(reply.pieces.size(), "");
      BOOST_TEST(reply.count_meant(reply.parse(whole, true, false)) == std::ssize(reply.calls));
      for (std::size_t size = 0; size <= whole.size(); ++size) {
        const std::string text = whole.substr(0, size);
        const auto got = reply.parse(text, false, true);
        BOOST_TEST_CONTEXT(text << "\ngave " << got.shown()) {
          BOOST_TEST(got.shown() == reply.parse(text, true, true).shown());
          BOOST_TEST(reply.count_meant(got) >= 0);
          // What is left of an opening tag cannot be told from text. A model writes it as one token.
          const std::string_view extra =
              std::string_view(got.content).substr(std::min(got.content.size(), reply.content.size()));
          BOOST_TEST((each().frame.bare || each().frame.openers[0].starts_with(extra.substr(leading_blanks(extra)))));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
