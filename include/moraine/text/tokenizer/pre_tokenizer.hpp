// Cuts text into the pieces inside which BPE may merge.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::detail {

/// What a value of `tokenizer.ggml.pre` stands for. A file's own keys overrule `nfc` and `add_bos`.
struct pre_tokenizer_rules {
  std::string_view name;
  std::string_view pattern;  // Matches at least one character wherever it starts.
  bool nfc = false;
  bool add_bos = false;
  bool whole_pieces = false;  // A piece that is itself a token is not merged from its bytes.
};

// The references write \s, by which they mean \p{space}. PCRE2's \s also takes in U+180E.
inline constexpr std::string_view qwen35_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\p{space}\p{L}\p{M}\p{N}]+[\r\n]*)"
    R"(|\p{space}*[\r\n]+|\p{space}+(?!\P{space})|\p{space}+)";
inline constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\p{space}\p{L}\p{N}]+[\r\n]*)"
    R"(|\p{space}*[\r\n]+|\p{space}+(?!\P{space})|\p{space}+)";
inline constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\p{space}\p{L}\p{N}]+[\r\n]*)"
    R"(|\p{space}*[\r\n]+|\p{space}+(?!\P{space})|\p{space}+)";
inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{space}\p{L}\p{N}]+|\p{space}+(?!\P{space})|\p{space}+)";
// The references isolate each digit and then apply GPT-2's pattern. In one pass, a digit looks like the text's end.
inline constexpr std::string_view single_digits_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\p{space}\p{L}\p{N}]+|\p{space}+(?![^\p{space}\p{N}])|\p{space}+)";

inline constexpr std::array known_pre_tokenizers{
    pre_tokenizer_rules{.name = "qwen35", .pattern = qwen35_pattern, .nfc = true},
    pre_tokenizer_rules{.name = "qwen2", .pattern = qwen2_pattern, .nfc = true},
    pre_tokenizer_rules{.name = "llama-bpe", .pattern = llama3_pattern, .add_bos = true, .whole_pieces = true},
    pre_tokenizer_rules{.name = "gpt-2", .pattern = gpt2_pattern},
    pre_tokenizer_rules{.name = "refact", .pattern = single_digits_pattern},
    pre_tokenizer_rules{.name = "smollm", .pattern = single_digits_pattern},
};

inline pre_tokenizer_rules find_pre_tokenizer(std::string_view name) {
  std::string known;
  for (const pre_tokenizer_rules& rules : known_pre_tokenizers) {
    if (rules.name == name) return rules;
    known.append(known.empty() ? "" : ", ").append(rules.name);
  }
  throw unsupported(
      message("the pre-tokenizer ", quote(name), " (tokenizer.ggml.pre) is not supported; these are: ", known));
}

class pre_tokenizer {
 public:
  explicit pre_tokenizer(std::string_view pattern)
      : code_(compile(pattern), pcre2_code_free),
        limits_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
    if (!limits_) throw std::bad_alloc();
    // The patterns take linear time, but one long run of white space would pass the default limit.
    pcre2_set_match_limit(limits_.get(), std::numeric_limits<std::uint32_t>::max());
    // Where executable memory is denied, pcre2_match interprets the pattern.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  /// Calls `take(piece)` for consecutive pieces that cover `text`, which must be valid UTF-8.
  template <class Take>
  void split(std::string_view text, Take take) const {
    const handle<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    while (!text.empty()) {
      const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                     PCRE2_NO_UTF_CHECK, match.get(), limits_.get());
      if (status < 0) throw failure(status);
      const std::size_t size = pcre2_get_ovector_pointer(match.get())[1];
      take(text.substr(0, size));
      text.remove_prefix(size);
    }
  }

 private:
  template <class T>
  using handle = std::unique_ptr<T, void (*)(T*)>;

  static error failure(int status) {
    std::array<char, 256> reason{};
    pcre2_get_error_message(status, reinterpret_cast<PCRE2_UCHAR*>(reason.data()), reason.size());
    return error(message("the pre-tokenizer failed: ", reason.data()));
  }

  static pcre2_code* compile(std::string_view pattern) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                     PCRE2_UTF | PCRE2_ANCHORED, &status, &offset, nullptr);
    if (!code) throw failure(status);
    return code;
  }

  handle<pcre2_code> code_;
  handle<pcre2_match_context> limits_;
};

}  // namespace moraine::detail
