// Chat templates, compiled once.
#include "moraine/text/impl/chat_template.ipp"
