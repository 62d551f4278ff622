// Lark's notation, against the texts that each grammar is known to have.
#include "api/lark.hpp"

#include <boost/test/unit_test.hpp>
#include <random>
#include <regex>
#include <set>

#include "support/mutate.hpp"

namespace moraine::server {
namespace {

constexpr std::size_t longest_lark_text = 4;

/// Part of a grammar, and all its texts that are not too long.
struct lark_part {
  std::string source;
  std::set<std::string> texts;

  lark_part then(const lark_part& next) const {
    lark_part both{source + ' ' + next.source, {}};
    for (const std::string& first : texts) {
      for (const std::string& second : next.texts) {
        if (first.size() + second.size() <= longest_lark_text) both.texts.insert(first + second);
      }
    }
    return both;
  }

  lark_part repeated(std::string written, std::size_t least, std::size_t most) const {
    lark_part all{std::move(written), {}}, so_far{"", {""}};
    for (std::size_t count = 0; count <= most; ++count, so_far = so_far.then(*this)) {
      if (count >= least) all.texts.insert(so_far.texts.begin(), so_far.texts.end());
    }
    return all;
  }
};

class random_lark {
 public:
  explicit random_lark(unsigned seed) : random_(seed) {}

  lark_part grammar() {
    lark_part start = part(3);
    start.source = "start: " + start.source + "  // The whole.\r\n" + rules_;
    return start;
  }

 private:
  lark_part part(int depth) {
    static const std::array<lark_part, 5> leaves{{{R"("a")", {"a"}},
                                                  {R"("*")", {"*"}},
                                                  {R"("b*")", {"b*"}},
                                                  {"/a|b/", {"a", "b"}},
                                                  {R"("a".."b")", {"a", "b"}}}};
    if (depth == 0) return leaves[random_() % leaves.size()];
    lark_part first = part(depth - 1);
    const std::string group = '(' + first.source + ')';
    switch (random_() % 7) {
      case 0: return first.repeated(group + '*', 0, longest_lark_text);
      case 1: return first.repeated(group + '+', 1, longest_lark_text);
      case 2: return first.repeated('[' + first.source + ']', 0, 1);
      case 3: return first.repeated(group + "~2..3", 2, 3);
      case 4: {
        lark_part second = part(depth - 1);
        const std::string name = "rule_" + std::to_string(rules_.size());
        rules_ += '?' + name + ": " + first.source + " -> node\n  | " + second.source + '\n';
        first.texts.merge(second.texts);
        return {name, first.texts};
      }
      default: return first.then(part(depth - 1));
    }
  }

  std::mt19937 random_;
  std::string rules_;
};

BOOST_AUTO_TEST_CASE(a_lark_grammar_and_its_pattern_have_the_same_texts) {
  const auto all = lark_part{"", {"a", "b", "*"}}.repeated("", 0, longest_lark_text).texts;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const lark_part grammar = random_lark(seed).grammar();
    BOOST_TEST_INFO_SCOPE(grammar.source);
    const std::regex pattern(lark_grammar::as_pattern(grammar.source).value());
    for (const std::string& text : all)
      BOOST_TEST_REQUIRE(std::regex_match(text, pattern) == grammar.texts.contains(text), text);
  }
}

BOOST_AUTO_TEST_CASE(a_lark_grammar_that_is_faulty_or_not_regular_has_no_pattern) {
  std::string doubling = "start: r0\n";
  for (int i = 0; i < 30; ++i) doubling += std::format("r{}: r{} r{}\n", i, i + 1, i + 1);
  for (const std::string& source : std::initializer_list<std::string>{
           "", R"(| "a")", "start: other", R"(start: "a" start?)", R"(start: "a)", "start: /abc", R"(start: /ab\/)",
           R"(start: "a"i)", "start: \"a\"\n%ignore \" \"", "start: \"a\"\nstart: \"b\"", doubling + R"(r30: "a")"})
    BOOST_TEST(!lark_grammar::as_pattern(source), source);
}

BOOST_AUTO_TEST_CASE(a_damaged_lark_grammar_gives_a_bounded_pattern_or_none) {
  std::mt19937_64 random(5);
  int patterns = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    const std::string sound = random_lark(seed % 50).grammar().source;
    const auto pattern = lark_grammar::as_pattern(test::mutate(sound, sound.size(), random));
    patterns += pattern ? 1 : 0;
    BOOST_TEST_REQUIRE(pattern.value_or("").size() < 65U << 10);
  }
  BOOST_TEST((0 < patterns && patterns < 1000));
}

}  // namespace
}  // namespace moraine::server
