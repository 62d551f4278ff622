// The kinds of tokenizer that Moraine has.
#pragma once

#include "moraine/text/tokenizer/byte_bpe.hpp"

namespace moraine::detail {

inline constexpr tokenizer_kind tokenizer_kinds[] = {
    kind_of_tokenizer<byte_bpe>("gpt2"),
};

}  // namespace moraine::detail
