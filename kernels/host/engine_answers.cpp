// Compiles what lies between a request and its events: prompts, sampling and the answer's end.
#include "moraine/engine/impl/chat_format.ipp"
#include "moraine/engine/impl/generation_job.ipp"
#include "moraine/engine/impl/prompter.ipp"
#include "moraine/engine/impl/sampler.ipp"
#include "moraine/engine/impl/template_traits.ipp"
