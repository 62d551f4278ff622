#include "routes.hpp"

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "fields.hpp"
#include "moraine/text/utf8.hpp"
#include "openai.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// What a route works with.
struct call {
  engine& model;
  const route_options& options;
  std::time_t started;
  fields body;
};

reply json_reply(const json::object& body) { return {.body = json::serialize(body)}; }

/// Trouble is not a 503: a load balancer would then never send the request that clears it.
outcome health(const call& in) {
  if (const auto fault = in.model.fault()) throw device_lost(*fault);
  const auto trouble = in.model.trouble();
  json::object state{{"status", trouble ? "degraded" : "ok"}};
  if (trouble) state["last_error"] = detail::to_valid_utf8(*trouble);
  if (in.options.restarts > 0) state["restarts"] = in.options.restarts;
  return json_reply(state);
}

outcome models(const call& in) {
  json::array list;
  list.emplace_back(json::object{{"id", in.options.model_id},
                                 {"object", "model"},
                                 {"created", in.started},
                                 {"owned_by", "moraine"},
                                 {"max_model_len", in.model.plan().context}});
  return json_reply({{"object", "list"}, {"data", std::move(list)}});
}

outcome tokenize(const call& in) {
  in.body.only_default("with_pieces", false);
  const auto tokens = in.model.tokenize(in.body.required<std::string>("content"),
                                        {.add_bos = in.body.optional<bool>("add_special").value_or(false),
                                         .parse_special = in.body.optional<bool>("parse_special").value_or(true)});
  return json_reply({{"tokens", json::array(tokens.begin(), tokens.end())}});
}

outcome detokenize(const call& in) {
  const std::string bytes = in.model.detokenize(in.body.required<std::vector<token>>("tokens"));
  return json_reply({{"content", detail::to_valid_utf8(bytes)}});
}

struct route {
  std::string_view method;
  std::string_view path;
  outcome (*handle)(const call&);
};

constexpr std::array table{
    route{"GET", "/", health},  // Claude Code probes it.
    route{"GET", "/health", health},
    route{"GET", "/v1/models", models},
    route{"POST", "/tokenize", tokenize},
    route{"POST", "/detokenize", detokenize},
    route{"POST", "/v1/completions",
          [](const call& in) -> outcome { return openai::complete_text(in.model, in.options.model_id, in.body); }},
    route{"POST", "/v1/chat/completions",
          [](const call& in) -> outcome { return openai::complete_chat(in.model, in.options.model_id, in.body); }},
};

json::value parse_body(std::string_view body) {
  if (body.starts_with("\xEF\xBB\xBF")) body.remove_prefix(3);
  json::parse_options options;
  options.max_depth = routes::max_nesting;
  options.numbers = json::number_precision::precise;
  options.allow_invalid_utf16 = true;  // JavaScript cuts strings between surrogates. A lone one becomes U+FFFD.
  boost::system::error_code failure;
  json::value document = json::parse(body, failure, {}, options);
  if (failure == json::error::too_deep) {
    throw bad_request("body", detail::message("is nested more than ", routes::max_nesting, " levels deep"));
  }
  if (failure) throw bad_request("body", "is not valid JSON in UTF-8 (" + failure.message() + ")");
  if (!document.is_object()) throw bad_request("body", "must be a JSON object");
  return document;
}

}  // namespace

outcome routes::handle(std::string_view method, std::string_view target, std::string_view body) const {
  const std::string_view path = target.substr(0, target.find('?'));
  const auto* found = std::ranges::find(table, path, &route::path);
  if (found == table.end()) return refuse(404, detail::message("there is no route ", path));
  if (found->method != method) {
    reply wrong = refuse(405, detail::message(path, " takes ", found->method, ", not ", method));
    wrong.headers.emplace_back("Allow", found->method);
    return wrong;
  }
  if (!attached())
    return refuse(503, options_.restarts > 0 ? "the model is loading again, after a fault" : "the model is loading");
  try {
    json::value document = method == "POST" ? parse_body(body) : json::object();
    for (const auto& [name, value] : options_.request_defaults) {
      if (json::value& field = document.get_object()[name]; field.is_null()) field = value;
    }
    return found->handle({*engine_, options_, started_, fields(document)});
  } catch (const std::exception& failure) {
    return openai::error_reply(failure);
  }
}

std::variant<reply, std::unique_ptr<socket_session>> routes::open_socket(std::string_view target) const {
  return refuse(attached() ? 404 : 503, "there is no WebSocket at this path", target);
}

reply routes::refuse(unsigned status, std::string_view reason, std::string_view /*target*/) {
  return openai::error_reply(status, reason);
}

}  // namespace moraine::server
