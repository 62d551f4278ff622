// The tokenizers that merge Unicode characters: SentencePiece and Gemma 4's.
#include <boost/test/unit_test.hpp>
#include <format>
#include <limits>

#include "moraine/gguf/model.hpp"
#include "moraine/gguf/writer.hpp"
#include "text/random_text.hpp"
#include "text/reference_tokens.hpp"

BOOST_AUTO_TEST_SUITE(character_tokens)

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;
using boost::test_tools::per_element;
using ids = std::vector<token>;
using strings = std::vector<std::string>;

/// `<unk>`, `<s>`, `</s>`, the bytes and then the pieces.
struct made_vocabulary {
  static constexpr token first_byte = 3, first_piece = 259;

  std::string kind;
  strings pieces;
  std::vector<float> scores{};
  strings merges{"a a"};
  gguf_values changes{};

  tokenizer load() const {
    strings tokens{"<unk>", "<s>", "</s>"};
    ids types{2, 3, 3};
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(std::format("<0x{:02X}>", byte));
    types.resize(tokens.size(), 6);
    tokens.insert(tokens.end(), pieces.begin(), pieces.end());
    types.resize(tokens.size(), 1);
    std::vector<float> all_scores(first_piece);
    all_scores.insert(all_scores.end(), scores.begin(), scores.end());
    all_scores.resize(tokens.size());

    gguf_values keys = changes;
    keys.insert({{"model", gguf_encode(kind)},
                 {"tokens", gguf_encode(tokens)},
                 {"token_type", gguf_encode(types)},
                 {"scores", gguf_encode(all_scores)},
                 {"merges", gguf_encode(merges)},
                 {"bos_token_id", gguf_encode(1U)},
                 {"eos_token_id", gguf_encode(2U)}});
    gguf_values values;
    for (const auto& [key, value] : keys) values["tokenizer.ggml." + key] = value;
    return tokenizer(gguf::metadata("made.gguf", values));
  }

  /// The slow and obvious way.
  ids by_definition(strings parts) const {
    const auto rank = [&](const std::string& left, const std::string& right) -> std::optional<double> {
      if (kind == "gemma4") {
        const auto rule = std::ranges::find(merges, left + " " + right);
        return rule == merges.end() ? std::nullopt : std::optional<double>(rule - merges.begin());
      }
      const auto piece = std::ranges::find(pieces, left + right);
      return piece == pieces.end() ? std::nullopt : std::optional<double>(-scores[piece - pieces.begin()]);
    };
    for (;;) {
      std::optional<std::pair<double, std::ptrdiff_t>> best;
      for (std::ptrdiff_t i = 1; i < std::ssize(parts); ++i) {
        if (const auto own = rank(parts[i - 1], parts[i]); own && (!best || *own < best->first)) best = {*own, i};
      }
      if (!best) break;
      parts[best->second - 1] += parts[best->second];
      parts.erase(parts.begin() + best->second);
    }
    ids found;
    for (const std::string& part : parts) {
      if (const auto piece = std::ranges::find(pieces, part); piece != pieces.end()) {
        found.push_back(first_piece + static_cast<token>(piece - pieces.begin()));
        continue;
      }
      for (const unsigned char byte : part) found.push_back(first_byte + byte);
    }
    return found;
  }
};

const strings kinds{"llama", "gemma4"};
constexpr encode_options without_bos{.add_bos = false};

BOOST_AUTO_TEST_CASE(merging_equals_its_definition) {
  random_text random(6);
  for (int trial = 0; trial < 200; ++trial) {
    made_vocabulary made{kinds[trial % 2], {"a", "é", "▁"}, {}, {}};
    for (int i = 0; i < 24; ++i) {
      const std::string left = made.pieces[random.below(made.pieces.size())];
      const std::string right = made.pieces[random.below(made.pieces.size())];
      if (std::ranges::count(made.pieces, left + right) == 0) made.pieces.push_back(left + right);
      made.merges.insert(made.merges.begin() + static_cast<std::ptrdiff_t>(random.below(i + 1)),
                         moraine::detail::message(left, " ", right));
    }
    made.pieces.emplace_back("a冰");  // Its second character has no token.
    while (made.scores.size() < made.pieces.size()) made.scores.push_back(-static_cast<float>(random.below(6)));

    std::string text;
    strings parts;
    for (std::size_t left = 1 + random.below(60); left > 0; --left) {
      const std::string next = random.pick({"a", "a", "a", "é", "é", " ", " ", "▁", "冰", "\n"});
      text += next;
      parts.push_back(next == " " ? "▁" : next);
    }
    if (made.kind == "llama") parts.insert(parts.begin(), "▁");
    BOOST_TEST(made.load().encode(text, without_bos) == made.by_definition(parts), per_element());
  }
}

BOOST_AUTO_TEST_CASE(sentence_piece_puts_a_space_before_each_stretch) {
  made_vocabulary made{"llama", {"a", "▁", "▁a"}};
  BOOST_TEST(made.load().encode("a</s></s> a") == (ids{1, 261, 2, 2, 260, 261}), per_element());
  BOOST_TEST(made.load().encode("") == ids{1}, per_element());
  BOOST_TEST(made.load().adds_space());
  made.changes = {{"add_space_prefix", gguf_encode(false)}, {"add_bos_token", gguf_encode(false)}};
  BOOST_TEST(made.load().encode("a</s> a") == (ids{259, 2, 261}), per_element());
  BOOST_TEST(!made.load().adds_space());
}

BOOST_AUTO_TEST_CASE(gemma_starts_with_one_bos_whatever_the_file_says) {
  const tokenizer gemma =
      made_vocabulary{"gemma4", {"a", "aa"}, {}, {"a a"}, {{"add_bos_token", gguf_encode(false)}}}.load();
  BOOST_TEST(gemma.encode("a") == (ids{1, 259}), per_element());
  BOOST_TEST(gemma.encode("<s>a") == (ids{1, 259}), per_element());
}

BOOST_AUTO_TEST_CASE(any_bytes_come_back_and_typed_text_is_never_special) {
  random_text random(7);
  for (const std::string& kind : kinds) {
    // The last two are typed as ordinary, and the parts of `</s>` are there to be joined.
    const tokenizer made =
        made_vocabulary{
            kind, {"a", "▁", "<", "/", "s", ">", "</", "s>", "<eos>", "<|turn>"}, {}, {"< /", "s >", "</ s>"}}
            .load();
    BOOST_TEST(made.decode(made.end_tokens()) == "</s><eos>");
    BOOST_TEST(made.encode("<|turn>", without_bos).size() == 1U);
    for (int trial = 0; trial < 1000; ++trial) {
      const std::string text = "a" + random.join({"a",
                                                  " ",
                                                  "\n",
                                                  "</s>",
                                                  "<s>",
                                                  "<unk>",
                                                  "<eos>",
                                                  "<|turn>",
                                                  "<0x41>",
                                                  "冰",
                                                  "\xE2\x96",
                                                  "\xFF",
                                                  {"\0", 1}},
                                                 12);
      const ids encoded = made.encode(marked_text::untrusted(text));
      BOOST_TEST(made.decode(encoded) == (made.adds_space() ? " " : "") + text);
      BOOST_TEST(std::ranges::min(encoded) >= made_vocabulary::first_byte);
      BOOST_TEST(std::ranges::max(encoded) < made.size() - 2);
    }
  }
}

BOOST_AUTO_TEST_CASE(without_byte_tokens_strange_characters_are_unknown) {
  made_vocabulary made{"llama", {}};
  made.changes = {{"tokens", gguf_encode(strings{"<unk>", "<s>", "</s>", "a", "▁"})},
                  {"token_type", gguf_encode(ids{2, 3, 3, 1, 1})}};
  BOOST_TEST(made.load().encode("冰川a") == (ids{1, 4, 0, 3}), per_element());
}

// Anything quadratic would take hours.
BOOST_AUTO_TEST_CASE(long_runs_are_quick, *boost::unit_test::timeout(120)) {
  for (const std::string& kind : kinds) {
    const tokenizer made = made_vocabulary{kind, {"a", "aa", "aaaa", "▁", "▁▁"}, {}, {"a a", "aa aa", "▁ ▁"}}.load();
    for (const std::string_view part : {"a", " ", "冰", "\xFF", "</"}) {
      const std::string text = repeated(part, mib / 8 / part.size());
      BOOST_TEST(made.decode(made.encode(text, without_bos)).ends_with(text));
    }
  }
}

BOOST_AUTO_TEST_CASE(bad_scores_are_refused_by_name) {
  const auto with = [](const std::vector<float>& scores) {
    return [=] { made_vocabulary{"llama", {"a"}, {}, {"a a"}, {{"scores", gguf_encode(scores)}}}.load(); };
  };
  check_refused<damaged_file>(with({0, 0}), {"scores has 2 entries for 260 tokens"});
  check_refused<damaged_file>(with(std::vector(260, std::numeric_limits<float>::quiet_NaN())), {"scores", "nan"});
}

const auto llama_file = shared_file("fixtures/tokenizer/ggml-vocab-llama-spm.gguf");

BOOST_AUTO_TEST_CASE(llama_2_matches_the_reference, *needs_file(llama_file)) {
  const tokenizer llama(gguf::model(llama_file).meta());
  check_ggml_vectors(llama, llama_file);
  BOOST_TEST(llama.end_tokens() == ids{2}, per_element());
}

BOOST_AUTO_TEST_CASE(gemma_4_matches_the_reference) {
  const tokenizer gemma(gguf::model(fixture("gemma4-tiny/gemma4-tiny-f16.gguf")).meta());
  BOOST_TEST(check_cases(gemma, fixture("gemma4-tiny/tokenizer-cases.json")).size() == 26U);
  BOOST_TEST(gemma.end_tokens() == (ids{1, 50, 106}), per_element());
}

BOOST_AUTO_TEST_SUITE_END()
