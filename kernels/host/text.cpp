// Compiles the tokenizer and the text utilities.
#include "moraine/text/impl/marked_text.ipp"
#include "moraine/text/impl/string_watcher.ipp"
#include "moraine/text/impl/tokenizer.ipp"
#include "moraine/text/impl/utf8.ipp"
