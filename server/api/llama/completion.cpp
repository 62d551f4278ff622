// /completion and /infill, which answer in llama.cpp's own form.
#include <algorithm>
#include <cmath>
#include <limits>

#include "api/field_table.hpp"
#include "api/llama/llama.hpp"
#include "api/openai/openai.hpp"
#include "api/raw_prompt.hpp"
#include "api/settings.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server::llama {
namespace {

namespace json = boost::json;

const char* stop_type(const summary& totals) {
  if (totals.reason == finish_reason::stop_string) return "word";
  return totals.reason == finish_reason::length ? "limit" : "eos";
}

/// The first few, since each choice repeats them. A ban is null.
json::array describe_biases(const std::vector<token_bias>& biases) {
  constexpr std::size_t most = 256;
  json::array list;
  for (const auto& [id, bias] : std::span(biases).first(std::min(most, biases.size()))) {
    list.emplace_back(json::object{{"token", id}, {"bias", std::isinf(bias) ? json::value() : json::value(bias)}});
  }
  return list;
}

class native_writer final : public choice_writer {
 public:
  native_writer(const choice_form& form, const fields& body, const request& wanted, std::vector<echo> prompts)
      : choice_writer(form),
        prompts_(std::move(prompts)),
        returns_tokens_(form.streamed || body.optional<bool>("return_tokens") == true),
        wanted_members_(
            body.optional<std::vector<std::string>>("response_fields").value_or(std::vector<std::string>())),
        settings_(describe_sampling(wanted.sampling, form.served.model.default_sampling())) {
    constexpr std::size_t most = 64;
    if (wanted_members_.size() > most) body.refuse("response_fields", detail::message("may have ", most, " names"));
    settings_["n_predict"] = wanted.max_tokens.value_or(-1);
    settings_["seed"] = wanted.sampling.seed ? json::value(*wanted.sampling.seed) : json::value(-1);
    settings_["ignore_eos"] = wanted.ignore_eos;
    settings_["logit_bias"] = describe_biases(wanted.sampling.logit_bias);
  }

  const std::vector<echo>& prompts() const { return prompts_; }

 private:
  bool tells_tokens() const override { return returns_tokens_ || form().logprobs; }

  json::value tell(const std::vector<choice_news>& news, lazy_json& lists) const override {
    json::array results;
    for (const choice_news& each : news) results.emplace_back(result_of(each, lists));
    return results.size() == 1 ? std::move(results.front()) : json::value(std::move(results));
  }

  std::string close(json::value last) const override { return framed(last); }

  json::object result_of(const choice_news& news, lazy_json& lists) const {
    json::object result{{"index", news.index}, {"content", news.joined.content}, {"stop", news.totals.has_value()}};
    result["tokens"] = lists.list(returns_tokens_ ? news.tokens->size() : 0,
                                  [tokens = news.tokens](std::size_t i) { return json::value((*tokens)[i].id); });
    if (form().logprobs && !news.tokens->empty()) result["completion_probabilities"] = scores_of(news, lists);
    if (!news.totals) return result;

    const summary& totals = *news.totals;
    result.insert({{"model", form().served.model_id},
                   {"prompt", prompts_[news.index / form().per_prompt].text},
                   {"generation_settings", settings_},
                   {"tokens_predicted", totals.answer_tokens},
                   {"tokens_evaluated", totals.prompt_tokens},
                   {"tokens_cached", totals.cached_tokens},
                   {"truncated", totals.context_full},
                   {"has_new_line", news.has_line_break},
                   {"stop_type", stop_type(totals)},
                   {"stopping_word", totals.stop_string},
                   {"timings", timings_of(totals)}});
    return wanted_members_.empty() ? result : picked_from(std::move(result));
  }

  json::object picked_from(json::value whole) const {
    json::object picked;
    for (const std::string& path : wanted_members_) {
      boost::system::error_code missing;
      if (const auto* member = whole.find_pointer('/' + path, missing)) picked[path] = *member;
    }
    return picked;
  }

  std::vector<echo> prompts_;
  bool returns_tokens_;
  std::vector<std::string> wanted_members_;
  json::object settings_;
};

answer submit(const service& served, const fields& body, request wanted, std::vector<echo> prompts) {
  const char* scores = body.find("n_probs") ? "n_probs" : "logprobs";
  if (read_alternatives(body, scores) > 0) wanted.logprobs = read_alternatives(body, scores);
  const answer_rules rules{.format = read_answer_format(body)};
  if (wanted.ignore_eos) {  // Here it means that they are never drawn, so a format could not end.
    if (rules.format) body.refuse("ignore_eos", "cannot be combined with a grammar or a schema");
    for (const token id : served.end_tokens) {
      wanted.sampling.logit_bias.push_back({id, -std::numeric_limits<float>::infinity()});
    }
  }
  choice_form form = read_choice_form(served, body, prompts.size());
  const auto limit = [&](const char* name) { return read_count(body, name, -1).value_or(0); };
  form.lines = {limit("n_indent"), std::chrono::milliseconds(limit("t_max_predict_ms"))};
  form.logprobs = wanted.logprobs.has_value();
  prompt_budget budget = served.budget("prompt");
  for (echo& prompt : prompts) {
    prompt.text = detail::to_valid_utf8(served.model.detokenize(prompt.tokens));
    budget.spend(prompt.text.size() * form.per_prompt);  // Each result repeats it.
  }
  auto writer = std::make_unique<native_writer>(form, body, wanted, std::move(prompts));
  std::vector<generation> choices;
  for (const echo& prompt : writer->prompts()) {
    wanted.prompt = prompt.tokens;
    writer->submit(wanted, rules, choices);
  }
  return {std::move(choices), std::move(writer)};
}

}  // namespace

answer complete(const service& served, const fields& body) {
  field_rules::llama.check(body);
  return submit(served, body, read_request(served, body), read_prompts(served, body));
}

answer fill_in(const service& served, const fields& body) {
  field_rules::llama.check(body);
  request wanted = read_request(served, body);
  const std::string prefix =
      body.required<std::string>("input_prefix") + body.optional<std::string>("prompt").value_or("");
  const auto files = body.optional<std::vector<fields>>("input_extra").value_or(std::vector<fields>());
  const auto tokens =
      fill_in_prompt(served, "input_suffix", prefix, body.required<std::string>("input_suffix"), files, wanted);
  return submit(served, body, std::move(wanted), {{"", tokens}});
}

reply error_reply(const refusal& problem) {
  json::object described = openai::error_of(problem);
  if (problem.code == refusal::overflow) {
    described["type"] = "exceed_context_size_error";
    described["message"] = problem.message + "; the request exceeds the available context size";
  }
  if (problem.context > 0) described.insert({{"n_prompt_tokens", problem.prompt_tokens}, {"n_ctx", problem.context}});
  return problem.with_body({{"error", std::move(described)}});
}

}  // namespace moraine::server::llama
