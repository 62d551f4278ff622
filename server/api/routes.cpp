#include "api/routes.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>

#include "api/anthropic/anthropic.hpp"
#include "api/loading.hpp"
#include "api/openai/openai.hpp"
#include "api/page.hpp"
#include "api/responses/responses.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr std::string_view messages_path = "/v1/messages", responses_path = "/v1/responses";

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

/// One list has the members that OpenAI's clients read, and those that Anthropic's do.
outcome models(const call& in) {
  const std::string& id = in.options.model_id;
  const int context = in.served.model.plan().context;
  const json::object status{{"value", is_loaded(in.served.model) ? "loaded" : "unloaded"}};
  json::array list;
  list.emplace_back(json::object{{"id", id},
                                 {"object", "model"},
                                 {"created", in.started},
                                 {"owned_by", "moraine"},
                                 {"max_model_len", context},
                                 {"status", status},
                                 {"type", "model"},
                                 {"display_name", id},
                                 {"created_at", "1970-01-01T00:00:00Z"},  // Anthropic's word for "unknown".
                                 {"lifecycle", "active"},
                                 {"max_input_tokens", context}});
  return json_reply(
      {{"object", "list"}, {"data", std::move(list)}, {"has_more", false}, {"first_id", id}, {"last_id", id}});
}

outcome tokenize(const call& in) {
  in.body.only_default("with_pieces", false);
  const auto tokens =
      in.served.model.tokenize(in.body.required<std::string>("content"),
                               {.add_bos = in.body.optional<bool>("add_special").value_or(false),
                                .parse_special = in.body.optional<bool>("parse_special").value_or(true)});
  return json_reply({{"tokens", json::array(tokens.begin(), tokens.end())}});
}

outcome detokenize(const call& in) {
  const std::string bytes = in.served.model.detokenize(in.body.required<std::vector<token>>("tokens"));
  return json_reply({{"content", detail::to_valid_utf8(bytes)}});
}

outcome load(const call& in) { return load_model(in.served.model); }

outcome unload(const call& in) { return unload_model(in.served.model, query_value(in.target, "wait")); }

struct route {
  std::string_view method;
  std::string_view path;
  outcome (*handle)(const call&);
  bool reads_body = method == "POST";
};

constexpr std::array table{
    route{"GET", "/", health},  // Claude Code probes it.
    route{"GET", "/health", health},
    route{"GET", "/v1/models", models},
    route{"POST", "/load", load, false},
    route{"POST", "/v1/load", load, false},
    route{"POST", "/unload", unload, false},
    route{"POST", "/v1/unload", unload, false},
    route{"POST", "/tokenize", tokenize},
    route{"POST", "/detokenize", detokenize},
    route{"POST", "/v1/completions",
          [](const call& in) -> outcome { return openai::complete_text(in.served, in.body); }},
    route{"POST", "/v1/chat/completions",
          [](const call& in) -> outcome { return openai::complete_chat(in.served, in.body); }},
    route{"POST", messages_path,
          [](const call& in) -> outcome { return anthropic::create_message(in.served, in.body); }},
    route{"POST", "/v1/messages/count_tokens",
          [](const call& in) -> outcome { return anthropic::count_tokens(in.served, in.body); }},
    route{"POST", responses_path, [](const call& in) { return responses::create(in.served, in.stored, in.body); }},
    route{"POST", "/v1/responses/input_tokens",
          [](const call& in) -> outcome { return responses::count_tokens(in.served, in.stored, in.body); }},
};

reply error_reply(const refusal& problem, std::string_view target) {
  return target.starts_with(messages_path) ? anthropic::error_reply(problem) : openai::error_reply(problem);
}

reply still_loading(const route_options& options, std::string_view target) {
  const char* reason = options.restarts > 0 ? "the model is loading again, after a fault" : "the model is loading";
  return routes::refuse(503, reason, target);
}

}  // namespace

std::optional<std::string_view> query_value(std::string_view target, std::string_view name) {
  for (auto rest = target.substr(path_in(target).size()); !rest.empty();) {
    const std::string_view pair = rest.substr(1, rest.find('&', 1) - 1);
    if (pair.substr(0, pair.find('=')) == name) return pair.substr(std::min(name.size() + 1, pair.size()));
    rest.remove_prefix(pair.size() + 1);
  }
  return std::nullopt;
}

struct routes::state {
  service served;
  responses::store stored;

  state(engine& model, const route_options& options) : served{model, options.model_id, options.request_defaults} {}
};

routes::routes(route_options options) : options_(std::move(options)) {}

routes::~routes() = default;

void routes::attach(engine& loaded) {
  state_ = std::make_unique<state>(loaded, options_);
  engine_ = &loaded;
}

outcome routes::handle(std::string_view method, std::string_view target, std::string_view body) const {
  const std::string_view path = path_in(target);
  const auto* found = std::ranges::find(table, path, &route::path);
  if (found == table.end()) return refuse(404, detail::message("there is no route ", path), target);
  if (found->method != method) return wrong_method(found->method, method, target);
  if (!attached()) return still_loading(options_, target);
  try {
    const json::value document = found->reads_body ? state_->served.parse(body) : json::object();
    return found->handle({state_->served, state_->stored, options_, started_, target, fields(document)});
  } catch (const std::exception& failure) {
    return error_reply(refusal::of(failure), target);
  }
}

std::variant<reply, std::unique_ptr<socket_session>> routes::open_socket(std::string_view target) const {
  if (path_in(target) != responses_path) {
    return refuse(404, detail::message("the only WebSocket is at ", responses_path), target);
  }
  if (!attached()) return still_loading(options_, target);
  return responses::open_session(state_->served, state_->stored);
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
