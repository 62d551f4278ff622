// The tokenizer and the output parser, compiled once.
#include "moraine/text/impl/call_parser.ipp"
#include "moraine/text/impl/marked_text.ipp"
#include "moraine/text/impl/output_parser.ipp"
#include "moraine/text/impl/string_watcher.ipp"
#include "moraine/text/impl/tokenizer.ipp"
#include "moraine/text/impl/tool_signature.ipp"
#include "moraine/text/impl/utf8.ipp"
