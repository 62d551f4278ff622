// The definitions behind gguf/model.hpp and format/decode.hpp, for programs that use `moraine::headers` alone.
// Include it in exactly one source file. A program that links `moraine::engine` has them already, and must not.
#pragma once

#include "moraine/format/impl/decode.ipp"
#include "moraine/gguf/impl/metadata.ipp"
#include "moraine/gguf/impl/model.ipp"
#include "moraine/os/impl/file.ipp"
