// Compiles the rendering of conversations and the parsing of answers.
#include "moraine/chat/impl/chat_format.ipp"
#include "moraine/chat/impl/chat_syntax.ipp"
#include "moraine/chat/impl/output_parser.ipp"
#include "moraine/chat/impl/template_traits.ipp"
#include "moraine/chat/impl/tool_signature.ipp"
