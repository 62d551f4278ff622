#include "api/routes.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <map>
#include <mutex>

#include "api/anthropic/anthropic.hpp"
#include "api/llama/llama.hpp"
#include "api/loading.hpp"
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
  const service& served;
  responses::store& stored;
  const route_options& options;
  std::time_t started;
  std::string_view target;
  fields body;
};

reply json_reply(const json::object& body) { return {.body = json::serialize(body)}; }

/// Trouble is not a 503: a load balancer would then never send the request that clears it.
outcome health(const call& in) {
  if (const auto fault = in.served.model.fault()) throw device_lost(*fault);
  const auto trouble = in.served.model.trouble();
  json::object state{{"status", trouble ? "degraded" : "ok"}};
  if (trouble) state["last_error"] = detail::to_valid_utf8(*trouble);
  if (!is_loaded(in.served.model)) state["loaded"] = false;
  if (in.options.restarts > 0) state["restarts"] = in.options.restarts;
  return json_reply(state);
}

/// It has the members that OpenAI's clients read, and those that Anthropic's do.
json::object model_entry(const call& in) {
  const std::string& id = in.options.model_id;
  const int context = in.served.model.plan().context;
  return {{"id", id},
          {"object", "model"},
          {"created", in.started},
          {"owned_by", "moraine"},
          {"max_model_len", context},
          {"status", json::object{{"value", is_loaded(in.served.model) ? "loaded" : "unloaded"}}},
          {"type", "model"},
          {"display_name", id},
          {"created_at", "1970-01-01T00:00:00Z"},  // Anthropic's word for "unknown".
          {"lifecycle", "active"},
          {"max_input_tokens", context}};
}

outcome models(const call& in) {
  const std::string& id = in.options.model_id;
  return json_reply({{"object", "list"},
                     {"data", json::array(1, model_entry(in))},
                     {"has_more", false},
                     {"first_id", id},
                     {"last_id", id}});
}

outcome one_model(const call& in) {
  const std::string_view name = route_in(in.target).substr(model_path.size());
  if (percent_decoded(name) == in.options.model_id) return json_reply(model_entry(in));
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

outcome load(const call& in) { return load_model(in.served.model); }

outcome unload(const call& in) { return unload_model(in.served.model, query_value(in.target, "wait")); }

struct route {
  std::string_view method;
  std::string_view path;
  outcome (*handle)(const call&);
  bool reads_body = method == "POST";
};

/// As `route_in` gives paths. A name follows `model_path`.
constexpr std::array table{
    route{"GET", "/", health},  // Claude Code probes it.
    route{"GET", "/v1", health},
    route{"GET", "/health", health},
    route{"GET", "/models", models},
    route{"GET", model_path, one_model},
    route{"POST", "/load", load, false},
    route{"POST", "/unload", unload, false},
    route{"POST", "/tokenize", with_body<llama::tokenize>},
    route{"POST", "/detokenize", with_body<llama::detokenize>},
    route{"POST", "/apply-template", with_body<llama::apply_template>},
    route{"POST", "/completion", with_body<llama::complete>},
    route{"POST", "/infill", with_body<llama::fill_in>},
    route{"POST", "/completions", with_body<openai::complete_text>},
    route{"POST", "/chat/completions", with_body<openai::complete_chat>},
    route{"POST", "/chat/completions/input_tokens", count_chat_tokens},
    route{"POST", messages_path, with_body<anthropic::create_message>},
    route{"POST", "/messages/count_tokens", with_body<anthropic::count_tokens>},
    route{"POST", responses_path, with_body<responses::create>},
    route{"POST", "/responses/input_tokens", with_body<responses::count_tokens>},
    route{"POST", "/embeddings", not_offered, false},
    route{"POST", "/embedding", not_offered, false},
    route{"POST", "/rerank", not_offered, false},
    route{"POST", "/reranking", not_offered, false},
};

reply error_reply(const refusal& problem, std::string_view target) {
  return route_in(target).starts_with(messages_path) ? anthropic::error_reply(problem) : openai::error_reply(problem);
}

reply still_loading(const route_options& options, std::string_view target) {
  const char* reason = options.restarts > 0 ? "the model is loading again, after a fault" : "the model is loading";
  return routes::refuse(503, reason, target);
}

}  // namespace

struct routes::state {
  /// What belongs to one API key.
  struct account {
    service served;
    responses::store stored{};
  };

  engine& model;
  const route_options& options;
  grammars formats{model.syntax()};
  std::mutex mutex{};
  std::map<std::string, std::unique_ptr<account>> accounts{};

  account& account_of(const std::string& key) {
    const std::lock_guard lock(mutex);
    auto& found = accounts[key];
    if (!found)
      found = std::make_unique<account>(service{model, formats, options.model_id, options.request_defaults, key});
    return *found;
  }
};

routes::routes(route_options options) : options_(std::move(options)) {}

routes::~routes() = default;

void routes::attach(engine& loaded) {
  state_ = std::make_unique<state>(loaded, options_);
  engine_ = &loaded;
}

outcome routes::handle(std::string_view method, std::string_view target, std::string body,
                       const std::string& key) const {
  const std::string_view path = route_in(target);
  const auto* found = std::ranges::find(table, path.starts_with(model_path) ? model_path : path, &route::path);
  if (found == table.end()) return refuse(404, detail::message("there is no route ", path_in(target)), target);
  if (found->method != method) return wrong_method(found->method, method, target);
  if (!attached()) return still_loading(options_, target);
  try {
    auto& [served, stored] = state_->account_of(key);
    const json::value document = found->reads_body ? served.parse(std::exchange(body, {})) : json::object();
    return found->handle({served, stored, options_, started_, target, fields(document)});
  } catch (const std::exception& failure) {
    return error_reply(refusal::of(failure), target);
  }
}

std::variant<reply, std::unique_ptr<socket_session>> routes::open_socket(std::string_view target,
                                                                         const std::string& key) const {
  if (route_in(target) != responses_path) return refuse(404, "the only WebSocket is at /v1/responses", target);
  if (!attached()) return still_loading(options_, target);
  auto& [served, stored] = state_->account_of(key);
  return responses::open_session(served, stored);
}

std::optional<reply> routes::load_failure(std::string_view target) const {
  const residence now = model()->residence();
  if (now.state != load_state::failed || model()->fault()) return std::nullopt;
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
