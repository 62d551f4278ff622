#include "api/routes.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>

#include "api/anthropic/anthropic.hpp"
#include "api/llama/llama.hpp"
#include "api/loading.hpp"
#include "api/model_list.hpp"
#include "api/openai/openai.hpp"
#include "api/page.hpp"
#include "api/responses/responses.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr std::string_view messages_path = "/messages", responses_path = "/responses", model_path = "/models/";

/// What a route works with.
struct call {
  const routes& api;
  std::time_t started;
  const service& served;
  responses::store& stored;
  std::shared_ptr<model_set::ticket> turn;  ///< Null unless it has had to take one.
  std::string_view target;
  fields body;
};

reply json_reply(const json::object& body) { return {.body = json::serialize(body)}; }

/// Trouble is not a 503: a load balancer would then never send the request that clears it.
outcome health(const call& in) {
  if (const auto fault = in.api.models().fault()) throw device_lost(*fault);
  const auto trouble = in.served.model.trouble();
  json::object state{{"status", trouble ? "degraded" : "ok"}};
  if (trouble) state["last_error"] = detail::to_valid_utf8(*trouble);
  if (!is_loaded(in.served.model)) state["loaded"] = false;
  if (in.api.restarts() > 0) state["restarts"] = in.api.restarts();
  return json_reply(state);
}

outcome all_models(const call& in) { return json_reply(model_list(in.api.models(), in.started)); }

outcome one_model(const call& in) {
  const std::string_view name = route_in(in.target).substr(model_path.size());
  const auto found = in.api.models().find(percent_decoded(name).value_or(""));
  if (found) return json_reply(model_entry(in.api.models(), *found, in.started));
  return openai::error_reply({404, "there is no model " + detail::quote(name), "model", "model_not_found"});
}

outcome count_chat_tokens(const call& in) {
  return json_reply(
      {{"object", "response.input_tokens"}, {"input_tokens", openai::chat_prompt(in.served, in.body).size()}});
}

outcome not_offered(const call&) {
  return openai::error_reply({501, "this server only generates text; embeddings and reranking need another server"});
}

template <auto Handle>
outcome with_body(const call& in) {
  if constexpr (std::invocable<decltype(Handle), const service&, const fields&>) {
    return Handle(in.served, in.body);
  } else {
    return Handle(in.served, in.stored, in.body);
  }
}

outcome load(const call& in) { return load_model(in.served.model, in.turn); }

outcome unload(const call& in) {
  const model_set& models = in.api.models();
  const auto named = models.find(model_named_in(in.body.object()));
  if (named && named->identity != models.current()->name().identity) return json_reply({{"loaded", false}});
  return unload_model(models, query_value(in.target, "wait"));
}

/// What a route needs of the model that its request names.
enum class need { nothing, tokenizer, weights };

struct route {
  std::string_view method;
  std::string_view path;
  outcome (*handle)(const call&);
  need needs = need::nothing;
  bool requires_body = needs != need::nothing;

  json::value read(std::string_view body) const {
    if (requires_body) return parse_body(body);
    return method == "POST" ? parse_object(body).value_or(json::object()) : json::object();
  }
};

/// As `route_in` gives paths. A name follows `model_path`.
constexpr std::array table{
    route{"GET", "/", health},  // Claude Code probes it.
    route{"GET", "/v1", health},
    route{"GET", "/health", health},
    route{"GET", "/models", all_models},
    route{"GET", model_path, one_model},
    route{"POST", "/load", load, need::weights, false},
    route{"POST", "/unload", unload},
    route{"POST", "/tokenize", with_body<llama::tokenize>, need::tokenizer},
    route{"POST", "/detokenize", with_body<llama::detokenize>, need::tokenizer},
    route{"POST", "/apply-template", with_body<llama::apply_template>, need::tokenizer},
    route{"POST", "/completion", with_body<llama::complete>, need::weights},
    route{"POST", "/infill", with_body<llama::fill_in>, need::weights},
    route{"POST", "/completions", with_body<openai::complete_text>, need::weights},
    route{"POST", "/chat/completions", with_body<openai::complete_chat>, need::weights},
    route{"POST", "/chat/completions/input_tokens", count_chat_tokens, need::tokenizer},
    route{"POST", messages_path, with_body<anthropic::create_message>, need::weights},
    route{"POST", "/messages/count_tokens", with_body<anthropic::count_tokens>, need::tokenizer},
    route{"POST", responses_path, with_body<responses::create>, need::weights},
    route{"POST", "/responses/input_tokens", with_body<responses::count_tokens>, need::tokenizer},
    route{"POST", "/embeddings", not_offered},
    route{"POST", "/embedding", not_offered},
    route{"POST", "/rerank", not_offered},
    route{"POST", "/reranking", not_offered},
};

reply error_reply(const refusal& problem, std::string_view target) {
  return route_in(target).starts_with(messages_path) ? anthropic::error_reply(problem) : openai::error_reply(problem);
}

reply still_loading(int restarts, std::string_view target) {
  const char* reason = restarts > 0 ? "the model is loading again, after a fault" : "the model is loading";
  return routes::refuse(503, reason, target);
}

}  // namespace

std::variant<outcome, held_request> routes::handle(std::string_view method, std::string_view target, std::string body,
                                                   const std::string& key) const {
  const std::string_view path = route_in(target);
  const auto* found = std::ranges::find(table, path.starts_with(model_path) ? model_path : path, &route::path);
  if (found == table.end()) return refuse(404, detail::message("there is no route ", path_in(target)), target);
  if (found->method != method) return wrong_method(found->method, method, target);
  if (!models_.current()) return still_loading(restarts_, target);

  const auto run = [this, found, key, target = std::string(target)](
                       hosted_model& host, std::shared_ptr<model_set::ticket> turn, json::value document) {
    auto& [served, stored] = host.account_of(key);
    if (found->requires_body) document = served.with_defaults(std::move(document));
    return found->handle({*this, started_, served, stored, std::move(turn), target, fields(document)});
  };
  try {
    json::value document = found->read(body);
    const auto named =
        found->needs == need::nothing ? std::nullopt : models_.find(model_named_in(document.get_object()));
    hosted_model* at_hand = found->needs == need::weights ? nullptr
                            : named                       ? models_.opened(*named)
                                                          : models_.current();
    const std::shared_ptr<model_set::ticket> turn = at_hand ? nullptr : models_.enter(named);
    if (at_hand || turn->ready()) {
      std::string().swap(body);
      return run(at_hand ? *at_hand : turn->model(), turn, std::move(document));
    }
    // It waits as text, which takes far less than the document.
    auto resume = [run, found, turn, body = std::move(body), target = std::string(target)]() mutable -> outcome {
      try {
        json::value parsed = found->read(std::exchange(body, {}));
        return run(turn->model(), turn, std::move(parsed));
      } catch (const std::exception& failure) {
        return error_reply(refusal::of(failure), target);
      }
    };
    return held_request{[turn](std::function<void()> wake) { return turn->ready(std::move(wake)); }, std::move(resume)};
  } catch (const std::exception& failure) {
    return error_reply(refusal::of(failure), target);
  }
}

std::variant<reply, std::unique_ptr<socket_session>> routes::open_socket(std::string_view target,
                                                                         const std::string& key) const {
  if (route_in(target) != responses_path) return refuse(404, "the only WebSocket is at /v1/responses", target);
  if (!models_.current()) return still_loading(restarts_, target);
  return responses::open_session(models_, key);
}

std::optional<reply> routes::load_failure(std::string_view target) const {
  const residence now = models_.current()->model().residence();
  if (now.state != load_state::failed || models_.fault()) return std::nullopt;
  return error_reply(refusal::of(load_failed(now.failure)), target);
}

std::optional<reply> routes::page(std::string_view method, std::string_view path) {
  const page_file* file = find_page_file(path);
  if (!file) return std::nullopt;
  if (method != "GET") return wrong_method("GET", method, path);
  return reply{.body = std::string(file->content),
               .headers = {{"Content-Type", std::string(file->type)},
                           {"Content-Security-Policy", std::string(page_policy)},
                           {"Referrer-Policy", "same-origin"},
                           {"Cache-Control", "no-cache"}}};
}

reply routes::wrong_method(std::string_view allowed, std::string_view method, std::string_view target) {
  reply wrong = refuse(405, detail::message(path_in(target), " takes ", allowed, ", not ", method), target);
  wrong.headers.emplace_back("Allow", allowed);
  return wrong;
}

reply routes::refuse(unsigned status, std::string_view reason, std::string_view target) {
  return error_reply({status, detail::to_valid_utf8(reason)}, target);
}

}  // namespace moraine::server
