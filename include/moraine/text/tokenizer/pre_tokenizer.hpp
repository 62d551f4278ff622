// Cuts text into the pieces inside which BPE may merge.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/error.hpp"

namespace moraine::detail {

class pre_tokenizer {
 public:
  /// Empty patterns are skipped. No other may match an empty string.
  explicit pre_tokenizer(std::span<const std::string_view> stages)
      : limits_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
    if (!limits_) throw std::bad_alloc();
    // The patterns take linear time, but one long run of white space would pass the default limit.
    pcre2_set_match_limit(limits_.get(), std::numeric_limits<std::uint32_t>::max());
    for (const std::string_view pattern : stages) {
      if (!pattern.empty()) stages_.push_back(compile(pattern));
    }
  }

  /// Calls `take(piece)` for consecutive pieces that cover `text`, which must be valid UTF-8.
  template <class Take>
  void split(std::string_view text, const Take& take) const {
    const handle<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    split(0, text, match.get(), take);
  }

 private:
  template <class T>
  using handle = std::unique_ptr<T, void (*)(T*)>;

  static error failure(int status) {
    std::array<char, 256> reason{};
    pcre2_get_error_message(status, reinterpret_cast<PCRE2_UCHAR*>(reason.data()), reason.size());
    return error(message("the pre-tokenizer failed: ", reason.data()));
  }

  static handle<pcre2_code> compile(std::string_view written) {
    // The references mean Unicode's white space. PCRE2's \s is either ASCII's, or also takes in U+180E.
    std::string pattern = boost::replace_all_copy(std::string(written), R"(\s)", R"(\p{space})");
    boost::replace_all(pattern, R"(\S)", R"(\P{space})");
    int status = 0;
    PCRE2_SIZE offset = 0;
    handle<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF,
                                          &status, &offset, nullptr),
                            pcre2_code_free);
    if (!code) throw failure(status);
    // Where executable memory is denied, pcre2_match interprets the pattern.
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
    return code;
  }

  /// Each match is a piece, and so is each stretch between matches.
  template <class Take>
  void split(std::size_t stage, std::string_view text, pcre2_match_data* match, const Take& take) const {
    if (stage == stages_.size()) return take(text);
    for (std::size_t done = 0; done < text.size();) {
      const int status = pcre2_match(stages_[stage].get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                     PCRE2_NO_UTF_CHECK, match, limits_.get());
      if (status == PCRE2_ERROR_NOMATCH) return split(stage + 1, text.substr(done), match, take);
      if (status < 0) throw failure(status);
      const std::size_t begin = pcre2_get_ovector_pointer(match)[0], end = pcre2_get_ovector_pointer(match)[1];
      if (begin > done) split(stage + 1, text.substr(done, begin - done), match, take);
      split(stage + 1, text.substr(begin, end - begin), match, take);
      done = end;
    }
  }

  std::vector<handle<pcre2_code>> stages_;
  handle<pcre2_match_context> limits_;
};

}  // namespace moraine::detail
