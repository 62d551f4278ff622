#pragma once

#include <boost/hash2/sha2.hpp>
#include <boost/json/parse.hpp>
#include <map>
#include <utility>
#include <variant>

#include "moraine/engine/engine.hpp"
#include "moraine/engine/runner/replanning.hpp"
#include "moraine/engine/schedule/generation_job.hpp"
#include "moraine/engine/schedule/logits_job.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/engine/schedule/scheduler.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/model/summary.hpp"
#include "moraine/os/process.hpp"
#include "moraine/vision/encoder_file.hpp"

namespace moraine::detail {
namespace {

sampling_values sampling_defaults(const gguf::model& file) {
  try {
    return recommended_sampling(file.meta());
  } catch (const bad_request& fault) {
    throw damaged_file(message(file.path().string(), ": in general.sampling, ", fault.what()));
  }
}

digest digest_of_scope(std::string_view scope) {
  digest bytes{};
  if (scope.empty()) return bytes;
  boost::hash2::sha2_256 hash;
  hash.update(scope.data(), scope.size());
  std::ranges::copy(hash.result(), bytes.begin());
  return bytes;
}

/// What an engine reads of a file only once, because callers use it at any time.
std::map<std::string, std::string> keys_read_once(const gguf::metadata& meta) {
  std::map<std::string, std::string> found;
  for (const auto& [key, value] : meta.encoded()) {
    if (key.starts_with("tokenizer.") || key.starts_with("general.sampling.") || key == "general.architecture")
      found[key] = value.bytes;
  }
  return found;
}

void warn(const engine_options& options, const std::vector<std::string>& warnings) {
  if (options.on_warning) std::ranges::for_each(warnings, std::cref(options.on_warning));
}

/// Joins the n-gram table and the draft head, and refuses a file that cannot run.
void prepare(gguf::model& file, const engine_options& options) {
  if (options.ngram_table) moraine::add_ngram_table(file, *options.ngram_table);
  if (options.wishes.drafts && options.wishes.draft_head)
    warn(options, moraine::add_draft_head(file, options.draft_head));
  warn(options, moraine::check_model(file).warnings);
  warn(options, unapplied_sampling(file.meta()));
}

void add_encoder(const gguf::model& file, engine_options& options) {
  if (!options.wishes.pictures || options.wishes.encoder) return;
  found_encoder found = find_encoder(file, options.mmproj);
  warn(options, found.warnings);
  options.wishes.encoder = std::move(found.encoder);
}

loaded_model load_as(const gguf::model& file, plan chosen, const engine_options& options, const std::stop_token& stop) {
  if (options.on_plan) options.on_plan(chosen);
  auto model = load_runner(file, chosen, [&](double share) {
    if (stop.stop_requested()) throw error("the engine has stopped");
    if (options.on_progress) options.on_progress(share);
  });
  if (on_runner) on_runner(model);
  warn(options, model->warnings());
  loaded_model loaded{std::move(chosen), std::move(model)};
  if (options.prefix_folder && loaded.chosen.deterministic) {
    warn(options, {"the prefix folder is not used, because --deterministic reuses no prefix"});
  } else if (options.prefix_folder) {
    loaded.identity = identify(file, loaded.chosen);
  }
  return loaded;
}

}  // namespace
}  // namespace moraine::detail

namespace moraine {

/// Built in this order: the quick checks come before the GPU is opened and the weights are read.
struct engine::state {
  engine_options options;
  gguf::model file;
  detail::tokenizer vocabulary;
  detail::sampling_values defaults;
  detail::prompter prompts;
  detail::scheduler scheduler;

  explicit state(engine_options given)
      : options(std::move(given)),
        file(options.model),
        vocabulary(file.meta()),
        defaults(detail::sampling_defaults(file)),
        prompts(options, file.meta(), vocabulary),
        scheduler([this] { return start(); }, {.stall_limit = options.stall_limit,
                                               .on_ranking = options.on_ranking,
                                               .ranking_interval = options.ranking_interval,
                                               .prefix_folder = options.prefix_folder,
                                               .prefix_disk_bytes = options.prefix_disk_bytes,
                                               .inheriting_scope = detail::digest_of_scope(options.inheriting_scope),
                                               .on_warning = options.on_warning,
                                               .idle_unload = options.idle_unload,
                                               .on_residence = options.on_residence,
                                               .on_fault = options.on_fault,
                                               .reload = std::bind_front(&state::reload, this),
                                               .release = [this] { release(); }}) {}

  detail::loaded_model start() {
    detail::prepare(file, options);
    detail::add_encoder(file, options);
    moraine::plan chosen = plan_now();
    // Requests are accepted for these also while there is no plan.
    options.wishes.context = chosen.context;
    options.wishes.encoder = chosen.encoder;
    if (chosen.encoder) {
      options.wishes.picture_tokens = chosen.picture_tokens;
      prompts.accept_pictures(chosen.encoder->rule(chosen.picture_tokens));
    }
    if (!options.start_unloaded) return load(chosen, {});
    release();
    return {std::move(chosen), nullptr};
  }

  detail::loaded_model reload(std::span<const int> ranking, const std::stop_token& stop) {
    if (!ranking.empty()) options.wishes.expert_ranking.assign(ranking.begin(), ranking.end());
    if (file.is_outdated()) reopen();
    return load(plan_now(), stop);
  }

  detail::loaded_model load(const moraine::plan& chosen, const std::stop_token& stop) {
    return detail::load_or_replan(
        chosen, options.wishes, [this](const wishes&) { return plan_now(); },
        [&](moraine::plan own) { return detail::load_as(file, std::move(own), options, stop); });
  }

  void reopen() {
    gguf::model fresh(options.model);
    if (detail::keys_read_once(fresh.meta()) != detail::keys_read_once(file.meta())) {
      throw unsupported(detail::message(fresh.path().string(),
                                        ": now has another architecture, tokenizer, chat template or default "
                                        "sampling; restart Moraine to use it"));
    }
    detail::prepare(fresh, options);
    file = std::move(fresh);
  }

  moraine::plan plan_now() const {
    moraine::plan chosen = make_plan(file, survey_machine(file, options.wishes), options.wishes);
    if (chosen.vocabulary != vocabulary.size()) {
      throw damaged_file(detail::message(file.path().string(), ": the tokenizer has ", vocabulary.size(),
                                         " tokens, but the weights have ", chosen.vocabulary));
    }
    return chosen;
  }

  void release() const {
    if (options.owns_gpus) detail::release_gpus(options.wishes);
    detail::os::trim_heap();
  }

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

engine::engine(const engine_options& options) : state_(new state(options)) {}

void engine::closer::operator()(state* done) const {
  if (!done->scheduler.fault()) delete done;
}

generation engine::generate(const request& wanted) {
  auto prompt = state_->prompts.encode_to_read(wanted, plan().context);
  state_->check_prompt(std::holds_alternative<conversation>(wanted.prompt) ? "messages" : "prompt", prompt.tokens);
  auto work =
      std::make_unique<detail::generation_job>(std::move(prompt), wanted, state_->defaults, state_->vocabulary, plan());
  work->confine(detail::digest_of_scope(wanted.cache_scope));
  generation answer = work->reader();
  state_->scheduler.submit(std::move(work));
  return answer;
}

completion engine::complete(const request& wanted) {
  completion whole;
  call_piece call;
  generation answer = generate(wanted);
  for (const delta& piece : answer) {
    whole.reasoning += piece.reasoning;
    whole.content += piece.content;
    for (const call_piece& part : piece.calls) {
      if (!part.name.empty()) call = {.name = part.name};
      call.arguments += part.arguments;
      if (!part.complete) continue;
      whole.calls.push_back({call.name, boost::json::parse(call.arguments, {}, {.max_depth = 128}).as_object()});
    }
  }
  whole.totals = answer.totals();
  return whole;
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

int engine::count_tokens(const conversation& talk) const { return static_cast<int>(tokenize(talk).size()); }

std::vector<token> engine::tokenize(const conversation& talk) const { return state_->prompts.encode(talk).tokens; }

std::string engine::render(const conversation& talk) const { return state_->prompts.render(talk); }

std::vector<token> engine::tokenize(std::string_view text, tokenize_options options) const {
  return state_->vocabulary.encode(text, {.add_bos = options.add_bos, .parse_special = options.parse_special});
}

std::string engine::detokenize(std::span<const token> tokens) const {
  state_->check_ids("tokens", tokens);
  return state_->vocabulary.decode(tokens);
}

answer_syntax engine::syntax() const { return state_->prompts.syntax(); }

bool engine::reads_pictures() const { return plan().encoder != nullptr; }

sampling engine::default_sampling() const { return state_->defaults.filled(); }

const plan& engine::plan() const { return state_->scheduler.chosen(); }

std::shared_future<void> engine::unload() { return state_->scheduler.order(load_state::unloaded); }

std::shared_future<void> engine::load() { return state_->scheduler.order(load_state::ready); }

residence engine::residence() const { return state_->scheduler.where(); }

expert_map engine::experts() const { return state_->scheduler.experts(); }

engine_status engine::status() const { return state_->scheduler.status(); }

std::optional<std::string> engine::fault() const { return state_->scheduler.fault(); }

std::optional<std::string> engine::trouble() const { return state_->scheduler.trouble(); }

}  // namespace moraine
