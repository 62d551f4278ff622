// From OpenAI's request bodies to the engine's request.
#include <utility>

#include "api/field_table.hpp"
#include "api/openai/openai.hpp"
#include "api/raw_prompt.hpp"
#include "api/settings.hpp"
#include "api/toolbox.hpp"
#include "api/transcript.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server::openai {
namespace {

bool is_set(const fields& owner, std::string_view name) { return owner.find(name) && *owner.find(name) == true; }

/// DeepSeek's and Moonshot's clients mark the message itself, and llama.cpp's may say which part.
bool asks_to_continue(const fields& body, const std::vector<fields>& messages) {
  const std::string_view part = body.text("continue_final_message");
  if (part == "content" || part == "reasoning_content" || body.optional<bool>("continue_final_message") == true) {
    return true;
  }
  if (messages.empty() || messages.back().text("role") != "assistant") return false;
  const bool leaves_it_open = !body.find("continue_final_message") && !is_set(body, "add_generation_prompt");
  return is_set(messages.back(), "prefix") || is_set(messages.back(), "partial") ||
         (leaves_it_open && body.optional<bool>("prefill_assistant") == true);
}

conversation read_conversation(const service& served, const fields& body) {
  prompt_budget budget = served.budget("messages");
  conversation talk = read_template_settings(body, budget);
  const auto messages = body.required<std::vector<fields>>("messages");
  transcript history(budget, served.model.reads_pictures());
  for (const fields& message : messages) {
    if (const std::string role = transcript::role_of(message); role == "user" || role == "assistant")
      history.begin(role);
    history.add_message(message,
                        "");  // Parts are joined with nothing between them, as the templates that accept parts do.
  }

  if (is_set(body, "continue_final_message") && is_set(body, "add_generation_prompt")) {
    body.refuse("continue_final_message", "cannot be combined with add_generation_prompt");
  }
  talk.continue_last = asks_to_continue(body, messages);
  talk.add_generation_prompt = body.optional<bool>("add_generation_prompt").value_or(true);
  talk.messages = std::move(history).messages(talk.continue_last || !talk.add_generation_prompt);
  if (talk.messages.empty()) body.refuse("messages", "must have at least one message");
  if (talk.continue_last && fields(talk.messages.back()).text("role") != "assistant") {
    body.refuse("continue_final_message", "needs the last message to be the assistant's");
  }
  return talk;
}

/// An answer here has no form for a call of the other kinds.
toolbox read_tools(const fields& body) {
  for (const fields& definition : body.optional<std::vector<fields>>("tools").value_or(std::vector<fields>())) {
    if (const auto type = definition.text("type"); type == "custom" || type == "namespace") {
      definition.refuse("type", detail::quote(type) + " is supported only in the Responses API");
    }
  }
  toolbox tools;
  tools.add_listed(body);
  return tools;
}

}  // namespace

std::optional<int> read_chat_logprobs(const fields& body) {
  const int alternatives = read_alternatives(body, body.find("top_logprobs") ? "top_logprobs" : "n_probs").value_or(0);
  if (body.optional<bool>("logprobs") == true || read_alternatives(body, "n_probs") > 0) return alternatives;
  if (alternatives > 0) body.refuse("top_logprobs", "needs logprobs to be true");
  return std::nullopt;
}

std::pair<request, answer_rules> read_chat(const service& served, const fields& body) {
  request wanted = read_request(served, body);
  wanted.prompt = read_conversation(served, body);
  wanted.logprobs = read_chat_logprobs(body);
  answer_rules rules = read_tools(body).offer(body, wanted);
  rules.format = read_answer_format(body);
  return {std::move(wanted), std::move(rules)};
}

answer complete_chat(const service& served, const fields& body) {
  field_rules::chat.check(body);
  auto [wanted, rules] = read_chat(served, body);
  choice_form form = read_choice_form(served, body, 1);
  form.logprobs = wanted.logprobs.has_value();
  form.hides_reasoning =
      body.optional<bool>("include_reasoning") == false || is_set(body.within("reasoning"), "exclude");
  std::optional<std::string> prompt;
  if (body.optional<bool>("verbose") == true) {
    prompt =
        detail::to_valid_utf8(served.model.detokenize(served.model.tokenize(std::get<conversation>(wanted.prompt))));
  }
  auto writer = make_chat_writer(form, std::move(prompt));
  std::vector<generation> choices;
  writer->submit(wanted, rules, choices);
  return {std::move(choices), std::move(writer)};
}

conversation chat_prompt(const service& served, const fields& body) {
  field_rules::chat.check(body);
  return std::get<conversation>(read_chat(served, body).first.prompt);
}

answer complete_text(const service& served, const fields& body, bool adds_content) {
  field_rules::completions.check(body);
  request wanted = read_request(served, body);
  if (read_alternatives(body, "n_probs") > 0) wanted.logprobs = read_alternatives(body, "n_probs");
  if (body.find("logprobs") && *body.find("logprobs") != false) wanted.logprobs = read_alternatives(body, "logprobs");
  const answer_rules rules{.format = read_answer_format(body)};
  const bool echoes = body.optional<bool>("echo") == true;
  const std::string suffix = body.optional<std::string>("suffix").value_or("");
  if (echoes && !suffix.empty()) body.refuse("echo", "cannot be combined with suffix");

  const std::vector<echo> prompts = read_prompts(served, body);
  choice_form form = read_choice_form(served, body, prompts.size());
  form.logprobs = wanted.logprobs.has_value();
  auto writer = make_text_writer(form, adds_content);
  std::vector<generation> choices;
  for (const echo& prompt : prompts) {
    wanted.prompt = suffix.empty() ? prompt.tokens : fill_in_prompt(served, "suffix", prompt.text, suffix, {}, wanted);
    writer->submit(wanted, rules, choices, echoes ? &prompt : nullptr);
  }
  return {std::move(choices), std::move(writer)};
}

}  // namespace moraine::server::openai
