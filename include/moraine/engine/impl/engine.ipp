#pragma once

#include <tuple>
#include <utility>
#include <variant>

#include "moraine/engine/engine.hpp"
#include "moraine/engine/generation_job.hpp"
#include "moraine/engine/logits_job.hpp"
#include "moraine/engine/prompter.hpp"
#include "moraine/engine/scheduler.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/model/draft_file.hpp"

namespace moraine::detail {
namespace {

sampling_values sampling_defaults(const gguf::model& file) {
  try {
    return recommended_sampling(file.meta());
  } catch (const bad_request& fault) {
    throw damaged_file(message(file.path().string(), ": in general.sampling, ", fault.what()));
  }
}

loaded_model plan_and_load(gguf::model& file, const tokenizer& vocabulary, const engine_options& options) {
  if (options.wishes.drafts && options.wishes.draft_head) add_draft_head(file, options.draft_head);
  check_model(file);
  plan chosen = make_plan(file, survey_machine(options.wishes), options.wishes);
  if (chosen.vocabulary != vocabulary.size()) {
    throw damaged_file(message(file.path().string(), ": the tokenizer has ", vocabulary.size(),
                               " tokens, but the weights have ", chosen.vocabulary));
  }
  if (options.on_plan) options.on_plan(chosen);
  auto model = load_runner(file, chosen, options.on_progress);
  if (options.on_runner) options.on_runner(model);
  if (options.on_warning) {
    for (const std::string& warning : model->warnings()) options.on_warning(warning);
  }
  return {std::move(chosen), std::move(model)};
}

}  // namespace
}  // namespace moraine::detail

namespace moraine {

/// Built in this order: the quick checks come before the GPU is opened and the weights are read.
struct engine::state {
  gguf::model file;
  detail::tokenizer vocabulary;
  detail::sampling_values defaults;
  detail::prompter prompts;
  detail::scheduler scheduler;

  explicit state(const engine_options& options)
      : file(options.model),
        vocabulary(file.meta()),
        defaults(detail::sampling_defaults(file)),
        prompts(options, file.meta(), vocabulary),
        scheduler([&] { return detail::plan_and_load(file, vocabulary, options); },
                  {options.stall_limit, options.on_ranking, options.ranking_interval, options.prefix_folder,
                   options.prefix_disk_bytes}) {}

  void check_prompt(const char* field, std::span<const token> tokens) const {
    const int context = scheduler.chosen().context;
    if (tokens.empty()) throw bad_request(field, "must have at least one token");
    if (std::cmp_greater(tokens.size(), context)) throw prompt_too_long(field, tokens.size(), context);
    check_ids(field, tokens);
  }

  void check_ids(const char* field, std::span<const token> tokens) const {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i] < 0 || tokens[i] >= vocabulary.size()) {
        throw bad_request(field, detail::message("token ", tokens[i], " at position ", i,
                                                 " is outside the vocabulary of ", vocabulary.size()));
      }
    }
  }
};

engine::engine(const engine_options& options) : state_(std::make_unique<state>(options)) {}

engine::~engine() {
  if (fault()) std::ignore = state_.release();
}

generation engine::generate(const request& wanted) {
  auto prompt = std::visit([this](const auto& given) { return state_->prompts.encode(given); }, wanted.prompt);
  state_->check_prompt(std::holds_alternative<conversation>(wanted.prompt) ? "messages" : "prompt", prompt.tokens);
  auto work =
      std::make_unique<detail::generation_job>(std::move(prompt), wanted, state_->defaults, state_->vocabulary, plan());
  generation answer = work->reader();
  state_->scheduler.submit(std::move(work));
  return answer;
}

void engine::logits(std::span<const token> tokens, int last, const std::function<void(std::span<const float>)>& row) {
  state_->check_prompt("tokens", tokens);
  if (last < 1 || std::cmp_greater(last, tokens.size())) {
    throw bad_request("last", detail::message("must be from 1 to ", tokens.size(), ", not ", last));
  }
  auto work = std::make_unique<detail::logits_job>(tokens, last, row);
  auto done = work->done();
  state_->scheduler.submit(std::move(work));
  done.get();
}

int engine::count_tokens(const conversation& talk) const {
  return static_cast<int>(state_->prompts.encode(talk).tokens.size());
}

std::vector<token> engine::tokenize(std::string_view text, tokenize_options options) const {
  return state_->vocabulary.encode(text, {.add_bos = options.add_bos, .parse_special = options.parse_special});
}

std::string engine::detokenize(std::span<const token> tokens) const {
  state_->check_ids("tokens", tokens);
  return state_->vocabulary.decode(tokens);
}

answer_syntax engine::syntax() const { return state_->prompts.syntax(); }

const plan& engine::plan() const { return state_->scheduler.chosen(); }

engine_status engine::status() const { return state_->scheduler.status(); }

std::optional<std::string> engine::fault() const { return state_->scheduler.fault(); }

std::optional<std::string> engine::trouble() const { return state_->scheduler.trouble(); }

}  // namespace moraine
