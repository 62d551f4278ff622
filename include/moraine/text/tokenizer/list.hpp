// The kinds of tokenizer that Moraine has.
#pragma once

#include "moraine/text/tokenizer/byte_bpe.hpp"
#include "moraine/text/tokenizer/character_bpe.hpp"
#include "moraine/text/tokenizer/sentence_piece.hpp"

namespace moraine::detail {

inline constexpr tokenizer_kind tokenizer_kinds[] = {
    kind_of_tokenizer<byte_bpe>("gpt2"),
    kind_of_tokenizer<sentence_piece>("llama"),
    kind_of_tokenizer<character_bpe>("gemma4"),
};

}  // namespace moraine::detail
