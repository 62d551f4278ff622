// What the values of `tokenizer.ggml.pre` stand for.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::detail {

/// A file's own keys overrule `nfc` and `add_bos`.
struct pre_tokenizer_rules {
  std::string_view names;                  // With a space between them.
  std::array<std::string_view, 6> stages;  // Each cuts the pieces of the one before. They take linear time.
  bool nfc = false;
  bool add_bos = false;
  bool whole_pieces = false;  // A piece that is itself a token is not merged from its bytes.
};

namespace patterns {

#define MORAINE_SUFFIX R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
#define MORAINE_LEAD R"([^\r\n\p{L}\p{N}]?)"
#define MORAINE_UPPER R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"
#define MORAINE_LOWER R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"
#define MORAINE_CASED \
  "(?:" MORAINE_LEAD MORAINE_UPPER "*" MORAINE_LOWER "+|" MORAINE_LEAD MORAINE_UPPER "+" MORAINE_LOWER "*)"
#define MORAINE_BLANKS R"(|\s*[\r\n]+|\s+(?!\S)|\s+)"

inline constexpr std::string_view qwen35 =
    MORAINE_SUFFIX "|" MORAINE_LEAD R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" MORAINE_BLANKS;
inline constexpr std::string_view qwen2 =
    MORAINE_SUFFIX "|" MORAINE_LEAD R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)" MORAINE_BLANKS;
inline constexpr std::string_view llama3 =
    MORAINE_SUFFIX "|" MORAINE_LEAD R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)" MORAINE_BLANKS;
inline constexpr std::string_view seed_coder =
    MORAINE_SUFFIX "|" MORAINE_LEAD R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+)" MORAINE_BLANKS;
inline constexpr std::string_view ufakzeka = MORAINE_LEAD R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)" MORAINE_BLANKS;
inline constexpr std::string_view tekken = MORAINE_CASED R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" MORAINE_BLANKS;
inline constexpr std::string_view tekken_numbers = MORAINE_CASED R"(|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n/]*)" MORAINE_BLANKS;
inline constexpr std::string_view gpt4o =
    MORAINE_CASED MORAINE_SUFFIX R"(?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" MORAINE_BLANKS;
inline constexpr std::string_view deepseek3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" MORAINE_BLANKS;

#undef MORAINE_SUFFIX
#undef MORAINE_LEAD
#undef MORAINE_UPPER
#undef MORAINE_LOWER
#undef MORAINE_CASED
#undef MORAINE_BLANKS

inline constexpr std::string_view gpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view bloom = R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{964}\x{6D4}\x{60C})]+)";
inline constexpr std::string_view digit = R"(\p{N})", digits = R"(\p{N}+)", three_digits = R"(\p{N}{1,3})";
/// Cuts a piece of digits into threes from its end.
inline constexpr std::string_view thousands = R"(^\p{N}{1,3}(?=(?:\p{N}{3})*+\z)|\p{N}{3})";
inline constexpr std::string_view han_and_kana = R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)";
inline constexpr std::string_view asian = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
/// DeepSeek lists the cased letters but for these.
inline constexpr std::string_view deepseek_letters =
    R"(\s?[^\P{L&}\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}\x{A790}-\x{AB6F})"
    R"(\x{10570}-\x{105BC}\x{10D40}-\x{10D8F}\x{16E40}-\x{1DFFF}]+)";
inline constexpr std::string_view deepseek_signs =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";

inline constexpr pre_tokenizer_rules all[] = {
    {.names = "qwen35", .stages = {qwen35}, .nfc = true},
    {.names = "qwen2 deepseek-r1-qwen", .stages = {qwen2}, .nfc = true},
    {.names = "kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2", .stages = {qwen2}},
    {.names = "bailingmoe bailingmoe2 llada-moe", .stages = {qwen2}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2",
     .stages = {llama3},
     .add_bos = true,
     .whole_pieces = true},
    {.names = "dbrx smaug-bpe chatglm-bpe", .stages = {llama3}},
    {.names = "glm4 glm5", .stages = {llama3}, .whole_pieces = true},
    {.names = "minicpm5", .stages = {three_digits, llama3}, .whole_pieces = true},
    {.names = "seed-coder", .stages = {seed_coder}},
    {.names = "ufakzeka", .stages = {ufakzeka}},
    {.names = "tekken pixtral nemotron-3.5-embed", .stages = {tekken}, .add_bos = true, .whole_pieces = true},
    {.names = "tekken-num3", .stages = {tekken_numbers, thousands}, .add_bos = true, .whole_pieces = true},
    {.names = "gpt-4o llama4 kanana2 talkie minimax-m2", .stages = {gpt4o}},
    {.names = "inkling2 granite-embed-multi-97m", .stages = {gpt4o}, .whole_pieces = true},
    {.names = "gpt-2 phi-2 gigachat a.x-4.0 mellum mpt olmo jais trillion granite-docling exaone4", .stages = {gpt2}},
    {.names = "jina-de jina-es jina-v1-en jina-v2-code jina-v2-de jina-v2-es modern-bert roberta-bpe",
     .stages = {gpt2}},
    {.names = "smollm refact starcoder command-r codeshell exaone minerva-7b mellum2", .stages = {digit, gpt2}},
    {.names = "poro-chat bloom gpt3-finnish", .stages = {bloom}},
    {.names = "viking", .stages = {bloom, digit}},
    {.names = "superbpe", .stages = {digits, thousands}},
    {.names = "deepseek-v3 hunyuan-dense hy_v4 joyai-llm", .stages = {three_digits, han_and_kana, deepseek3}},
    {.names = "deepseek-llm",
     .stages = {R"([\r\n])", deepseek_letters, deepseek_signs, R"((?<!\s)\s++\z)", asian, digits}},
    {.names = "deepseek-coder", .stages = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", asian, digit}},
    {.names = "falcon", .stages = {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
    {.names = "default", .stages = {R"([\p{P}$+<=>^~|]+)", gpt2, digits, "[0-9]{3}"}},
};

}  // namespace patterns

inline const pre_tokenizer_rules& find_pre_tokenizer(std::string_view name) {
  for (const pre_tokenizer_rules& rules : patterns::all) {
    if (name.find(' ') == name.npos && message(' ', rules.names, ' ').find(message(' ', name, ' ')) != name.npos)
      return rules;
  }
  throw unsupported(message("the pre-tokenizer ", quote(name), " (tokenizer.ggml.pre) is not supported; ",
                            "docs/model-files.md lists those that are"));
}

}  // namespace moraine::detail
