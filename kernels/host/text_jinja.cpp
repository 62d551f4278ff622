// Compiles chat templates.
#include "moraine/text/impl/chat_template.ipp"
#include "moraine/text/jinja/impl/builtins.ipp"
