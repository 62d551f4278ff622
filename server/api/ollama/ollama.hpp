// Ollama's API. Its requests become those of OpenAI's, and only its replies are written here.
#pragma once

#include <memory>

#include "api/choice_writer.hpp"
#include "api/model_set.hpp"
#include "api/refusal.hpp"

namespace moraine::server::ollama {

/// The release of Ollama whose fields are known here. Clients ask for it, and refuse one that is too old.
inline constexpr const char* release = "0.12.11";

enum class form { chat, generate };

/// A request without a prompt loads its model, or with `keep_alive: 0` unloads it.
enum class purpose { answer, load, unload };

/// A body with `messages` or a raw `prompt`, and with its options where the server's defaults would stand.
boost::json::value translate(boost::json::value document, form asked);

/// These take such a body.
purpose purpose_of(const fields& body);
answer respond(const service& served, const fields& body, form asked);

reply carried_out(purpose order, const std::string& model_id, form asked);
std::unique_ptr<choice_writer> make_writer(const choice_form& wanted, form asked);
reply error_reply(const refusal& problem);

/// These read the files' headers.
boost::json::object list_known(const model_set& models, const fields& body);
boost::json::object list_loaded(const model_set& models, const fields& body);
boost::json::object show(const model_set& models, const fields& body);

/// As in RFC 3339.
std::string time_text(std::chrono::system_clock::time_point time);

}  // namespace moraine::server::ollama
