// The classes of characters that Python's string methods test for.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <bitset>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "moraine/text/utf8.hpp"

namespace moraine::detail::jinja {

/// The characters that a pattern matches. PCRE2 knows the derived properties, such as Cased, which utf8proc lacks.
class character_class {
 public:
  explicit character_class(std::string_view pattern) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED,
                              &status, &offset, nullptr));
    if (!code_) throw std::bad_alloc();  // The patterns are constants.
    for (char32_t code = 0; code < ascii_.size(); ++code) ascii_[code] = matches(code);
  }

  bool operator()(char32_t code) const { return code < ascii_.size() ? ascii_[code] : matches(code); }

 private:
  bool matches(char32_t code) const {
    thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    std::string bytes;
    append_character(bytes, code);
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(bytes.data()), bytes.size(), 0, 0, data.get(),
                       nullptr) >= 0;
  }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::bitset<128> ascii_;
};

struct character_classes {
  character_class lower{R"(\p{Lowercase})"};
  character_class upper{R"(\p{Uppercase})"};
  character_class cased{R"(\p{Cased})"};
  character_class case_ignorable{R"(\p{Case_Ignorable})"};
  character_class letter{R"(\p{L})"};
  character_class alphanumeric{R"([\p{L}\p{N}])"};
  character_class name_start{R"([_\p{XID_Start}])"};
  character_class name_part{R"(\p{XID_Continue})"};
  character_class decimal{R"(\p{Nd})"};
  // Neither library has the property Numeric_Type, so these two list what the categories leave out.
  character_class digit{R"([\p{Nd}²³¹\x{1369}-\x{1371}\x{19DA}⁰⁴-⁹₀-₉①-⑨⑴-⑼⒈-⒐⓪⓵-⓽⓿❶-❾➀-➈➊-➒)"
                        R"(\x{10A40}-\x{10A43}\x{10E60}-\x{10E68}\x{11052}-\x{1105A}\x{1F100}-\x{1F10A}])"};
  character_class numeric{
      R"([\p{N}㐅㒃㠪㭍一七万三九二五亖亿什仟仨伍佰億兆兩八六十千卄卅卌叁参參叄四壱壹幺廾廿弌弍弎弐)"
      R"(拾捌柒漆玖百肆萬貮貳贰阡陆陌陸零\x{F96B}\x{F973}\x{F978}\x{F9B2}\x{F9D1}\x{F9D3}\x{F9FD})"
      R"(\x{20001}\x{20064}\x{200E2}\x{20121}\x{2092A}\x{20983}\x{2098C}\x{2099C}\x{20AEA}\x{20AFD}\x{20B19})"
      R"(\x{22390}\x{22998}\x{23B1B}\x{2626D}\x{2F890}])"};
};

inline const character_classes& unicode() {
  static const character_classes classes;
  return classes;
}

/// What `\w` matches in Python.
inline bool is_word_character(char32_t code) { return code == '_' || unicode().alphanumeric(code); }

}  // namespace moraine::detail::jinja
