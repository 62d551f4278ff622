#include "api/routes.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>

#include "api/anthropic/anthropic.hpp"
#include "api/llama/llama.hpp"
#include "api/loading.hpp"
#include "api/model_list.hpp"
#include "api/ollama/ollama.hpp"
#include "api/openai/openai.hpp"
#include "api/page.hpp"
#include "api/responses/responses.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr std::string_view messages_path = "/messages", responses_path = "/responses", model_path = "/models/",
                           ollama_path = "/api/";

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

outcome all_models(const call& in) { return json_reply(model_list(in.api.models(), in.api.offered(), in.started)); }

outcome one_model(const call& in) {
  const std::string_view name = route_in(in.target).substr(model_path.size());
  const auto found = in.api.models().find(percent_decoded(name).value_or(""));
  if (found) return json_reply(model_entry(in.api.models(), in.api.offered(), *found, in.started));
  return openai::error_reply({404, "there is no model " + detail::quote(name), "model", "model_not_found"});
}

outcome count_chat_tokens(const call& in) {
  return json_reply({{"object", "response.input_tokens"},
                     {"input_tokens", in.served.model.count_tokens(openai::chat_prompt(in.served, in.body))}});
}

/// Without `/v1` it is also llama.cpp's other name for /completion.
outcome complete_text(const call& in) { return openai::complete_text(in.served, in.body, !has_version(in.target)); }

outcome not_offered(const call& in) {
  return routes::refuse(501, "this server only generates text; embeddings and reranking need another server",
                        in.target);
}

outcome only_by_command(const call& in) {
  return routes::refuse(501, "no request adds or deletes a model; use `moraine pull` and `moraine rm`", in.target);
}

template <auto Handle>
outcome with_body(const call& in) {
  if constexpr (std::invocable<decltype(Handle), const service&, const fields&>) {
    return Handle(in.served, in.body);
  } else {
    return Handle(in.served, in.stored, in.body);
  }
}

/// Does nothing if the request names another model than the current one.
outcome unload_named(const call& in, const std::optional<std::string>& wait, const order_replies& replies) {
  const model_set& models = in.api.models();
  const auto named = models.find(model_named_in(in.body.object()));
  if (named && named->identity != models.current()->name().identity) return replies.done;
  return unload_model(models, wait, replies);
}

order_replies saying(const json::object& done) { return {json_reply(done), openai::error_reply}; }

outcome load(const call& in) { return load_model(in.served.model, in.turn, saying({{"loaded", true}})); }
outcome unload(const call& in) { return unload_named(in, query_value(in.target, "wait"), saying({{"loaded", false}})); }

// As in llama.cpp's router.
outcome load_listed(const call& in) { return load_model(in.served.model, in.turn, saying({{"success", true}})); }
outcome unload_listed(const call& in) { return unload_named(in, "true", saying({{"success", true}})); }

template <ollama::form Form>
outcome ask_as_ollama(const call& in) {
  const ollama::purpose wish = ollama::purpose_of(in.body);
  if (wish == ollama::purpose::answer) return ollama::respond(in.served, in.body, Form);
  const auto named = in.api.models().find(model_named_in(in.body.object()));
  const order_replies replies{ollama::carried_out(wish, named ? named->id : in.served.model_id, Form),
                              ollama::error_reply};
  return wish == ollama::purpose::load ? load_model(in.served.model, in.turn, replies)
                                       : unload_named(in, "true", replies);
}

template <auto Describe>
outcome about_models(const call& in) {
  return json_reply(Describe(in.api.models(), in.body));
}

/// What a route needs of the model that its request names. To `load` it needs the weights, and is an order for them.
enum class need { nothing, tokenizer, weights, load };

struct route {
  std::string_view method;
  std::string_view path;
  outcome (*handle)(const call&);
  need needs = need::nothing;
  bool requires_body = needs != need::nothing;
  std::optional<ollama::form> ollama_form{};

  json::value read(std::string_view body) const {
    if (ollama_form) return ollama::translate(parse_body(body), *ollama_form);
    if (requires_body) return parse_body(body);
    return method == "POST" ? parse_object(body).value_or(json::object()) : json::object();
  }

  need needs_for(const json::value& document) const {
    const ollama::purpose wish = ollama_form ? ollama::purpose_of(fields(document)) : ollama::purpose::answer;
    return wish == ollama::purpose::answer ? needs : wish == ollama::purpose::load ? need::load : need::nothing;
  }
};

/// As `route_in` gives paths. A name follows `model_path`.
constexpr std::array table{
    route{"GET", "/", health},  // Claude Code probes it.
    route{"GET", "/v1", health},
    route{"GET", "/health", health},
    route{"GET", "/models", all_models},
    route{"GET", model_path, one_model},
    route{"POST", "/load", load, need::load, false},
    route{"POST", "/unload", unload},
    route{"POST", "/models/load", load_listed, need::load, false},
    route{"POST", "/models/unload", unload_listed},
    route{"POST", "/tokenize", with_body<llama::tokenize>, need::tokenizer},
    route{"POST", "/detokenize", with_body<llama::detokenize>, need::tokenizer},
    route{"POST", "/apply-template", with_body<llama::apply_template>, need::tokenizer},
    route{"POST", "/completion", with_body<llama::complete>, need::weights},
    route{"POST", "/infill", with_body<llama::fill_in>, need::weights},
    route{"POST", "/completions", complete_text, need::weights},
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

    route{"POST", "/api/chat", ask_as_ollama<ollama::form::chat>, need::weights, true, ollama::form::chat},
    route{"POST", "/api/generate", ask_as_ollama<ollama::form::generate>, need::weights, true, ollama::form::generate},
    route{"GET", "/api/tags", about_models<ollama::list_known>},
    route{"GET", "/api/ps", about_models<ollama::list_loaded>},
    route{"POST", "/api/show", about_models<ollama::show>},
    route{"GET", "/api/version", [](const call&) -> outcome { return json_reply({{"version", ollama::release}}); }},
    route{"POST", "/api/embed", not_offered},
    route{"POST", "/api/embeddings", not_offered},
    route{"POST", "/api/pull", only_by_command},
    route{"POST", "/api/push", only_by_command},
    route{"POST", "/api/create", only_by_command},
    route{"POST", "/api/copy", only_by_command},
    route{"DELETE", "/api/delete", only_by_command},
};

/// Null if there is none. A model may be named `load`.
const route* find_route(std::string_view method, std::string_view path) {
  auto found = std::ranges::find(table, path, &route::path);
  if (path.starts_with(model_path) && (found == table.end() || method == "GET")) {
    found = std::ranges::find(table, model_path, &route::path);
  }
  return found == table.end() ? nullptr : &*found;
}

reply error_reply(const refusal& problem, std::string_view target) {
  const std::string_view path = route_in(target);
  if (path.starts_with(messages_path)) return anthropic::error_reply(problem);
  if (path.starts_with(ollama_path)) return ollama::error_reply(problem);
  const bool is_openais = has_version(target) || path.starts_with(responses_path);
  return is_openais ? openai::error_reply(problem) : llama::error_reply(problem);
}

reply still_loading(int restarts, std::string_view target) {
  const char* reason = restarts > 0 ? "the model is loading again, after a fault" : "the model is loading";
  return routes::refuse(503, reason, target);
}

}  // namespace

std::variant<outcome, held_request> routes::handle(std::string_view method, std::string_view target, std::string body,
                                                   const std::string& key) const {
  const route* found = find_route(method, route_in(target));
  if (!found) return refuse(404, detail::message("there is no route ", path_in(target)), target);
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
    const need needs = found->needs_for(document);
    const auto named = needs == need::nothing ? std::nullopt : models_.find(model_named_in(document.get_object()));
    hosted_model* at_hand = needs >= need::weights ? nullptr : named ? models_.opened(*named) : models_.current();
    const std::shared_ptr<model_set::ticket> turn = at_hand ? nullptr : models_.enter(named, needs == need::load);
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

std::optional<reply> routes::page(std::string_view method, std::string_view path) const {
  const page_file* file = find_page_file(path);
  if (!file) return std::nullopt;
  if (!offered_.page) return refuse(404, "the page is off (--no-ui)", path);
  if (method != "GET") return wrong_method("GET", method, path);
  return reply{.body = std::string(file->content),
               .headers = {{"Content-Type", std::string(file->type)},
                           {"Content-Security-Policy", std::string(page_policy)},
                           {"Referrer-Policy", "same-origin"},
                           {"Cache-Control", "no-cache"}}};
}

bool routes::takes_time(std::string_view method, std::string_view target) {
  return method == "POST" || route_in(target).starts_with("/models") || route_in(target).starts_with(ollama_path);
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
