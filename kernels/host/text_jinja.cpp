// Compiles chat templates.
#include "moraine/text/impl/chat_template.ipp"
