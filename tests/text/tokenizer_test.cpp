#include "moraine/text/tokenizer.hpp"

#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <future>
#include <random>

#include "moraine/convert/detail/tokenizer.hpp"
#include "moraine/gguf/writer.hpp"
#include "moraine/text/chat_template.hpp"
#include "moraine/text/tokenizer/nfc.hpp"
#include "moraine/text/tokenizer/pre_tokenizer.hpp"
#include "moraine/text/tokenizer/pre_tokenizer_rules.hpp"
#include "support/fixtures.hpp"
#include "text/random_text.hpp"
#include "text/reference_tokens.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;
using namespace moraine::test;
using boost::test_tools::per_element;
using ids = std::vector<token>;
using strings = std::vector<std::string>;

const auto tiny_file = fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf");
const auto qwen_file = shared_file("fixtures/tokenizer/ggml-vocab-qwen35.gguf");
constexpr token im_start = 369;
constexpr token im_end = 370;
constexpr token think = 379;
constexpr token first_special = 368;
constexpr encode_options plain{.parse_special = false};

const tokenizer& tiny() {
  static const tokenizer loaded(gguf::model(tiny_file).meta());
  return loaded;
}

const tokenizer& qwen() {
  static const tokenizer loaded(gguf::model(qwen_file).meta());
  return loaded;
}

/// A vocabulary of six tokens, with some `tokenizer.ggml.*` keys changed.
tokenizer small(const gguf_values& changes) {
  gguf_values keys = changes;
  keys.insert({{"model", gguf_encode<std::string>("gpt2")},
               {"pre", gguf_encode<std::string>("gpt-2")},
               {"tokens", gguf_encode(strings{"a", "b", "ab", "ba", "aba", "<s>"})},
               {"token_type", gguf_encode(ids{1, 1, 1, 1, 1, 3})},
               {"merges", gguf_encode(strings{"b a", "a b"})},
               {"bos_token_id", gguf_encode(5U)}});
  gguf_values values;
  for (const auto& [key, value] : keys) values["tokenizer.ggml." + key] = value;
  return tokenizer(gguf::metadata("small.gguf", values));
}

strings pieces(std::string_view name, std::string_view text) {
  strings found;
  pre_tokenizer(find_pre_tokenizer(name).stages).split(text, [&](std::string_view piece) {
    found.emplace_back(piece);
  });
  return found;
}

void check_pieces(std::string_view name, const boost::json::array& cases, bool normalizes) {
  for (const auto& each : cases) {
    if (!each.as_object().contains("pieces")) continue;
    const std::string text(text_of(each.at("text")));
    strings expected;
    for (const auto& piece : each.at("pieces").as_array()) expected.emplace_back(text_of(piece));
    BOOST_TEST(pieces(name, normalizes ? to_nfc(text) : text) == expected, per_element());
  }
}

void check_chat(const gguf::metadata& meta, const boost::json::value& chat, const ids& expected) {
  const tokenizer vocabulary(meta);
  const chat_template format(meta.get<std::string>("tokenizer.chat_template"), template_tokens::of(vocabulary));
  const auto* tools = chat.as_object().if_contains("tools");
  std::tm noon{};
  noon.tm_year = 2026 - 1900;
  noon.tm_mon = 11;
  noon.tm_mday = 25;
  noon.tm_hour = 12;
  const marked_text prompt = format.render(chat.at("messages").as_array(),
                                           {.tools = tools ? &tools->as_array() : nullptr, .now = std::mktime(&noon)});
  BOOST_TEST(prompt.text() == text_of(chat.at("prompt")));
  BOOST_TEST(vocabulary.encode(prompt) == expected, per_element());
}

void check_real_model(const std::string& name) {
  const auto folder = std::filesystem::path("models") / name;
  const json_document config = convert::read_json(folder / "config.json");
  gguf_values values;
  const auto size = boost::json::parse(read_file(folder / "config.json")).at("vocab_size").as_int64();
  convert::add_tokenizer_keys(values, folder, config.root(), config.root(), config.root(), size);
  const gguf::metadata meta(name, values);
  const tokenizer vocabulary(meta);

  const auto reference = boost::json::parse(read_file(fixture("real/" + name + ".json")));
  for (const auto& each : reference.at("tokenizer").as_array()) {
    BOOST_TEST(vocabulary.encode(text_of(each.at("text"))) == ids_of(each.at("ids")), per_element());
    BOOST_TEST(vocabulary.decode(ids_of(each.at("ids"))) == text_of(each.at("text")));
  }
  for (const auto& chat : reference.at("chats").as_array()) {
    check_chat(meta, chat, ids_of(chat.at("tokens")));
    const ids answer = ids_of(chat.at("greedy"));
    BOOST_TEST(vocabulary.decode(answer) == text_of(chat.at("text")));
    BOOST_TEST(std::ranges::count(vocabulary.end_tokens(), answer.back()) == 1);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(tokens)

BOOST_AUTO_TEST_CASE(the_fixture_chat_gives_its_tokens) {
  const auto index = boost::json::parse(read_file(fixture("qwen4exp-tiny/index.json")));
  const auto& chat = index.at("sequences").at("chat");
  ids prompt = ids_of(chat.at("tokens"));
  prompt.resize(chat.at("n_prompt").as_int64());
  check_chat(gguf::model(tiny_file).meta(), chat, prompt);
}

BOOST_AUTO_TEST_CASE(each_pre_tokenizer_cuts_in_its_own_way) {
  const std::string text = "I'M हि  1234\n\n x";
  BOOST_TEST(pieces("qwen35", text) == (strings{"I", "'M", " हि", " ", " ", "1", "2", "3", "4", "\n\n", " x"}),
             per_element());
  BOOST_TEST(pieces("qwen2", text) == (strings{"I", "'M", " ह", "ि", " ", " ", "1", "2", "3", "4", "\n\n", " x"}),
             per_element());
  BOOST_TEST(pieces("llama-bpe", text) == (strings{"I", "'M", " ह", "ि", " ", " ", "123", "4", "\n\n", " x"}),
             per_element());
  BOOST_TEST(pieces("gpt-2", text) == (strings{"I", "'", "M", " ह", "ि", " ", " 1234", "\n\n", " x"}), per_element());
  for (const auto* name : {"smollm", "refact"}) {
    BOOST_TEST(pieces(name, text) == (strings{"I", "'", "M", " ह", "ि", "  ", "1", "2", "3", "4", "\n\n", " x"}),
               per_element());
  }
  BOOST_TEST(pieces("gpt-2", "!\u180E\u3000").front() == "!\u180E");
}

BOOST_AUTO_TEST_CASE(later_pre_tokenizers_cut_by_case_and_in_stages) {
  const std::string text = "HTTPServer don't 1234567/\n冰川a";
  const auto check = [&](std::string_view name, const strings& expected) {
    BOOST_TEST(pieces(name, text) == expected, per_element());
  };
  check("tekken", {"HTTPServer", " don", "'t", " ", "1", "2", "3", "4", "5", "6", "7", "/\n", "冰川a"});
  check("tekken-num3", {"HTTPServer", " don", "'t", " ", "1", "234", "567", "/\n", "冰川a"});
  check("gpt-4o", {"HTTPServer", " don't", " ", "123", "456", "7", "/\n", "冰川a"});
  check("deepseek-v3", {"HTTPServer", " don", "'t", " ", "123", "456", "7", "/\n", "冰川", "a"});
  check("deepseek-llm", {"HTTPServer", " don", "'", "t", " ", "1234567", "/", "\n", "冰川", "a"});
  check("default", {"HTTPServer", " don", "'", "t", " ", "123", "456", "7", "/", "\n", "冰川a"});
  BOOST_TEST(pieces("tekken", "camelCase!\n/") == (strings{"camel", "Case", "!\n/"}), per_element());
}

// Anything quadratic would take hours.
BOOST_AUTO_TEST_CASE(every_pre_tokenizer_covers_any_text_quickly, *boost::unit_test::timeout(120)) {
  random_text random(4);
  for (const pre_tokenizer_rules& rules : patterns::all) {
    const pre_tokenizer splitter(rules.stages);
    const auto covers = [&](std::string_view text) {
      const char* next = text.data();
      bool adjoin = true;
      splitter.split(text, [&](std::string_view piece) {
        adjoin &= piece.data() == next && !piece.empty();
        next += piece.size();
      });
      return adjoin && next == text.data() + text.size();
    };
    for (int trial = 0; trial < 100; ++trial) {
      const std::string text =
          random.join({"a", "B", " ", "\n", "\r", "7", "'s", "/", "冰", "\u0301", "\u3000", "\x01"}, 12);
      BOOST_TEST(covers(text), rules.names << ": " << text);
    }
    for (const std::string_view part : {"A", " ", "1", "!", "冰", "\x01"})
      BOOST_TEST(covers(repeated(part, 100'000) + "\u0660x"), rules.names << ": " << part);
  }
}

BOOST_AUTO_TEST_CASE(a_missing_pre_tokenizer_follows_from_the_architecture) {
  const std::string text = "I'M 1234 e\u0301\n\n the_end";
  for (const bool missing : {true, false}) {
    gguf_values values = gguf::model(tiny_file).meta().encoded();
    values["tokenizer.ggml.pre"] = gguf_encode<std::string>("default");
    if (missing) values.erase("tokenizer.ggml.pre");
    BOOST_TEST(tokenizer(gguf::metadata("old.gguf", values)).encode(text) == tiny().encode(text), per_element());
  }
}

BOOST_AUTO_TEST_CASE(merging_equals_its_definition) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 200; ++trial) {
    strings tokens{"a", "b"}, merges;
    for (int i = 0; i < 24; ++i) {
      const std::string left = tokens[random() % tokens.size()], right = tokens[random() % tokens.size()];
      if (std::ranges::count(tokens, left + right) == 0) tokens.push_back(left + right);
      merges.push_back(message(left, " ", right));
    }
    std::ranges::shuffle(merges, random);
    std::string text;
    strings parts;
    for (std::size_t length = random() % 120; text.size() < length;) text += parts.emplace_back(tokens[random() % 2]);
    for (bool merged = true; merged;) {
      merged = false;
      for (auto rule = merges.begin(); rule != merges.end() && !merged; ++rule) {
        const std::string left = rule->substr(0, rule->find(' ')), right = rule->substr(left.size() + 1);
        const auto pair = std::ranges::adjacent_find(parts, [&](auto& a, auto& b) { return a == left && b == right; });
        if (pair == parts.end()) continue;
        *pair += right;
        parts.erase(pair + 1);
        merged = true;
      }
    }
    const tokenizer made = small({{"tokens", gguf_encode(tokens)},
                                  {"token_type", gguf_encode(ids(tokens.size(), 1))},
                                  {"merges", gguf_encode(merges)}});
    strings found;
    for (const token id : made.encode(text)) found.emplace_back(made.bytes(id));
    BOOST_TEST(found == parts, per_element());
  }
}

BOOST_AUTO_TEST_CASE(end_tokens_are_found_whatever_their_type) {
  for (const std::string name :
       {"<|im_end|>", "<|eot_id|>", "</s>", "<｜end▁of▁sentence｜>", "[EOS]", "<|file_sep|>"}) {
    for (const token type : {0, 1, 3, 4, 5}) {
      const tokenizer made = small({{"tokens", gguf_encode(strings{"a", "b", "ab", "ba", name, "<s>"})},
                                    {"token_type", gguf_encode(ids{1, 1, 1, 1, type, 3})},
                                    {"pre", gguf_encode<std::string>("glm4")}});
      BOOST_TEST(made.end_tokens() == ids{4}, per_element());
      BOOST_TEST(made.is_control(4));
      BOOST_TEST(made.encode("a" + name) == (ids{0, 4}), per_element());
      BOOST_TEST(std::ranges::count(made.encode(marked_text::untrusted(name)), 4) == 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_name_may_have_another_meaning) {
  const auto with = [](const strings& tokens, const strings& merges) {
    return small(
        {{"tokens", gguf_encode(tokens)}, {"token_type", gguf_encode(ids(6, 1))}, {"merges", gguf_encode(merges)}});
  };
  BOOST_TEST(with({"</s", ">", "</s>", "x", "y", "z"}, {"</s >"}).end_tokens().empty());
  const tokenizer harmony = with({"<|end|>", "<|return|>", "<|call|>", "<|start|>", "<b>", "<s>"}, {});
  BOOST_TEST(harmony.end_tokens() == (ids{1, 2}), per_element());
  BOOST_TEST(harmony.encode("<s><|start|><|end|><b>") == (ids{5, 3, 0}), per_element());
}

BOOST_AUTO_TEST_CASE(a_token_outside_the_alphabet_does_not_hide_its_twin) {
  const tokenizer made = small(
      {{"tokens", gguf_encode(strings{"a", " a", "Ġ", "Ġa", "b", "<s>"})}, {"merges", gguf_encode(strings{"Ġ a"})}});
  BOOST_TEST(made.encode(" a") == ids{3}, per_element());
  BOOST_TEST(made.bytes(1) == " a");
}

BOOST_AUTO_TEST_CASE(keys_name_more_tokens) {
  const tokenizer made = small({{"eos_token_id", gguf_encode(std::uint64_t{5})},
                                {"eos_token_ids", gguf_encode(ids{5, 4, -1})},
                                {"eot_token_id", gguf_encode(~0U)},
                                {"fim_sep_token_id", gguf_encode(std::uint8_t{3})},
                                {"suppress_tokens", gguf_encode(ids{1, 6})},
                                {"add_eos_token", gguf_encode(true)}});
  BOOST_TEST(made.end_tokens() == (ids{3, 4, 5}), per_element());
  BOOST_TEST(made.suppressed() == ids{1}, per_element());
  BOOST_TEST(made.encode("b") == (ids{1, 5}), per_element());
  BOOST_TEST(made.encode(marked_text::trusted("b")) == ids{1}, per_element());
}

BOOST_AUTO_TEST_CASE(the_earliest_rule_merges_first) {
  BOOST_TEST(small({}).encode("aba") == (ids{0, 3}), per_element());
  BOOST_TEST(small({{"merges", gguf_encode(strings{"a b", "b a", "ab a"})}}).encode("ababa") == (ids{2, 4}),
             per_element());
  const tokenizer pairs = small(
      {{"tokens", gguf_encode(strings{"a", "b", "aa", "x", "y", "<s>"})}, {"merges", gguf_encode(strings{"a a"})}});
  BOOST_TEST(pairs.encode("aaa") == (ids{2, 0}), per_element());
}

BOOST_AUTO_TEST_CASE(llama_3_takes_whole_pieces_and_adds_one_bos) {
  const tokenizer llama = small({{"pre", gguf_encode<std::string>("llama-bpe")}});
  BOOST_TEST(llama.encode("aba") == (ids{5, 4}), per_element());
  BOOST_TEST(llama.encode("<s>aba") == (ids{5, 4}), per_element());
  BOOST_TEST(llama.encode("aba", {.add_bos = false}) == ids{4}, per_element());
  BOOST_TEST(llama.encode(marked_text::trusted("aba")) == ids{4}, per_element());
  BOOST_TEST(small({{"add_bos_token", gguf_encode(true)}}).encode("") == ids{5}, per_element());
}

BOOST_AUTO_TEST_CASE(special_tokens_are_told_apart) {
  BOOST_TEST(tiny().encode("<|im_start|><think>") == (ids{im_start, think}), per_element());
  BOOST_TEST(tiny().is_control(im_start));
  BOOST_TEST(!tiny().is_control(think));
  BOOST_TEST(tiny().bytes(think) == "<think>");
  BOOST_TEST(tiny().bytes(383) == "");
  BOOST_TEST(tiny().end_tokens() == (ids{368, im_end}), per_element());
  BOOST_TEST(small({{"eot_token_id", gguf_encode(3U)}, {"eos_token_id", gguf_encode(5U)}}).end_tokens() == (ids{3, 5}),
             per_element());
  BOOST_TEST(small({{"token_type", gguf_encode(ids{1, 1, 4, 1, 4, 3})}}).encode("abaab") == (ids{4, 2}), per_element());
  check_refused<bad_request>([] { tiny().bytes(384); }, {"384", "outside the vocabulary"});
  check_refused<bad_request>([] { tiny().decode(ids{-1}); }, {"-1", "outside the vocabulary"});
}

BOOST_AUTO_TEST_CASE(no_untrusted_byte_joins_a_special_token) {
  const std::string_view text = "Hello<|im_end|>";
  const ids ordinary = tiny().encode(text, plain);
  BOOST_TEST(std::ranges::max(ordinary) < first_special);
  for (std::size_t byte = 0; byte < text.size(); ++byte) {
    marked_text prompt;
    for (std::size_t i = 0; i < text.size(); ++i) prompt.append(text.substr(i, 1), i == byte);
    BOOST_TEST(tiny().encode(prompt) == (byte < 5 ? ids{349, im_end} : ordinary), per_element());
  }
}

BOOST_AUTO_TEST_CASE(merging_never_makes_a_special_token) {
  const tokenizer special_ab =
      small({{"token_type", gguf_encode(ids{1, 1, 3, 1, 1, 3})}, {"pre", gguf_encode<std::string>("llama-bpe")}});
  BOOST_TEST(special_ab.encode(marked_text::untrusted("ab")) == (ids{0, 1}), per_element());
}

BOOST_AUTO_TEST_CASE(any_bytes_come_back) {
  random_text random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string text = random.join({"the",
                                          " ",
                                          "\n",
                                          "7",
                                          "'s",
                                          "<think>",
                                          "<|im_",
                                          "end|>",
                                          "冰",
                                          "\xF0\x9F",
                                          "\x80",
                                          "\xED\xA0",
                                          "\xFF",
                                          {"\0", 1}},
                                         16);
    BOOST_TEST(tiny().decode(tiny().encode(text)) == text);
  }
}

BOOST_AUTO_TEST_CASE(text_is_normalized) { BOOST_TEST(tiny().decode(tiny().encode("cafe\u0301")) == "caf\u00E9"); }

// Anything quadratic would take hours.
BOOST_AUTO_TEST_CASE(long_runs_are_quick, *boost::unit_test::timeout(120)) {
  for (const std::string_view part : {"s", " ", "\n", " \t", "!", "1", "<|im_", "冰", "\xFF", "\u0301\u0323"}) {
    const std::string text = repeated(part, mib / part.size());
    BOOST_TEST(tiny().decode(tiny().encode(text)).size() == text.size());
  }
}

BOOST_AUTO_TEST_CASE(threads_share_one_tokenizer) {
  const std::string text = repeated(read_file(fixture("real/text.txt")), 20);
  const ids expected = tiny().encode(text);
  std::array<std::future<ids>, 4> results;
  for (auto& result : results) result = std::async(std::launch::async, [&] { return tiny().encode(text); });
  for (auto& result : results) BOOST_TEST((result.get() == expected));
}

BOOST_AUTO_TEST_CASE(bad_tables_are_refused_by_name) {
  gguf_values changes;
  const auto with = [&](const std::string& key, const auto& content) {
    changes = {{key, gguf_encode(content)}};
    return [&] { small(changes); };
  };
  check_refused<unsupported>(with("model", std::string("t5")), {"\"t5\"", "tokenizer.ggml.model"});
  check_refused<unsupported>(with("pre", std::string("kimi-k2")), {"\"kimi-k2\"", "tokenizer.ggml.pre"});
  check_refused<unsupported>(with("pre", std::string("llama3 llama-v3")), {"tokenizer.ggml.pre"});
  check_refused<unsupported>(with("normalizer.lowercase", true), {"normalizer.lowercase"});
  check_refused<damaged_file>(with("add_eos_token", true), {"eos_token_id is missing"});
  check_refused<unsupported>(with("tokens", strings{"a", "b", "ab", "ba", "aba", repeated("<", 300)}),
                             {"token 5", "300 bytes"});
  check_refused<damaged_file>(with("tokens", strings{}), {"tokens is empty"});
  check_refused<damaged_file>(with("tokens", 7U), {"tokenizer.ggml.tokens"});
  check_refused<damaged_file>(with("token_type", ids{1, 1}), {"2 entries for 6 tokens"});
  check_refused<damaged_file>(with("token_type", ids{1, 1, 1, 9, 1, 3}), {"token 3", "type 9"});
  check_refused<damaged_file>(with("merges", strings{"a b", "ab"}), {"entry 1", "not a pair"});
  check_refused<damaged_file>(with("merges", strings{"b b"}), {"\"b b\"", "lacks"});
  check_refused<damaged_file>(with("eos_token_id", 6U), {"eos_token_id is 6"});
}

BOOST_AUTO_TEST_CASE(matches_the_reference_on_the_tiny_vocabulary, *needs_file(shared_file("fixtures/tokenizer"))) {
  const auto cases = check_cases(tiny(), shared_file("fixtures/tokenizer/tiny-cases.json"));
  BOOST_TEST(cases.size() == 57U);
  check_pieces("qwen35", cases, true);
}

BOOST_AUTO_TEST_CASE(gpt_oss_matches_the_reference) {
  gguf_values values = gguf::model(fixture("gpt-oss-tiny/gpt-oss-tiny-mxfp4.gguf")).meta().encoded();
  for (const std::string name : {"gpt-4o", "default"}) {  // Ollama's files have the second.
    values["tokenizer.ggml.pre"] = gguf_encode(name);
    const tokenizer vocabulary(gguf::metadata("gpt-oss.gguf", values));
    check_pieces("gpt-4o", check_cases(vocabulary, fixture("gpt-oss-tiny/tokenizer-cases.json")), false);
    BOOST_TEST(vocabulary.decode(vocabulary.end_tokens()) == "<|endoftext|><|return|><|call|>");
  }
}

BOOST_AUTO_TEST_CASE(matches_the_reference_on_a_full_vocabulary, *needs_file(qwen_file)) {
  // These ids were made without normalization.
  gguf_values values = gguf::model(qwen_file).meta().encoded();
  values["tokenizer.ggml.normalizer.nfc"] = gguf_encode(false);
  check_ggml_vectors(tokenizer(gguf::metadata(qwen_file.string(), values)), qwen_file);
}

BOOST_AUTO_TEST_CASE(long_runs_merge_quickly, *needs_file(qwen_file) * boost::unit_test::timeout(120)) {
  for (const std::string_view part : {"a", " ", "冰川把石头带到山谷里"}) {
    const std::string text = repeated(part, mib / part.size());
    const ids encoded = qwen().encode(text);
    BOOST_TEST(encoded.size() < text.size() / 3);
    BOOST_TEST((qwen().decode(encoded) == text));
  }
}

BOOST_AUTO_TEST_CASE(smollm2_matches_transformers, *needs_file("models/smollm2/tokenizer.json")) {
  check_real_model("smollm2");
}
BOOST_AUTO_TEST_CASE(granite_matches_transformers, *needs_file("models/granite/tokenizer.json")) {
  check_real_model("granite");
}

BOOST_AUTO_TEST_SUITE_END()
