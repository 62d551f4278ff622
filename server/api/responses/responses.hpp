// OpenAI's Responses API, over HTTP and over WebSocket.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "api/block_writer.hpp"
#include "api/model_set.hpp"
#include "api/responses/store.hpp"
#include "api/service.hpp"
#include "api/toolbox.hpp"

namespace moraine::server::responses {

outcome create(const service& served, store& stored, const fields& body);
reply count_tokens(const service& served, store& stored, const fields& body);
std::unique_ptr<socket_session> open_session(model_set& models, std::string key);

/// What a writer knows of its request.
struct answer_form {
  std::string id;
  framing frames;
  progress_report progress;
  boost::json::object settings{};  ///< What a response repeats of its request.
  toolbox tools{};
  std::string input{};                       ///< For `remembered`.
  std::vector<attached_picture> pictures{};  ///< Likewise.
  store* stored = nullptr;                   ///< Null if the client does not want the response kept.
  std::string lane{};                        ///< Its `stream_id`, if it has one.
  bool warm_up = false;                      ///< Only the prompt is read.
  bool summarizes = false;                   ///< The client shows summaries, so the reasoning is given as one.
  bool seals = false;                        ///< It wants `encrypted_content`.
};

class response_writer : public block_writer {
 public:
  using block_writer::block_writer;

  /// Ends the answer in place of the summary, without the item that is open.
  virtual std::string interrupt() = 0;

  /// Null until the answer has ended, and if it failed.
  virtual std::shared_ptr<const remembered> memory() const = 0;
};

std::unique_ptr<response_writer> make_writer(answer_form form);

/// A request that has been accepted, or whose refusal takes the form of a response.
struct turn {
  std::unique_ptr<response_writer> writer;
  std::optional<generation> events{};
  std::string whole{};  ///< Without `events`: all that the writer has to say.
};

/// `previous` is what `previous_response_id` names, or null if there is no such response.
turn start(const service& served, store& stored, const fields& body, answer_form form, const remembered* previous);

}  // namespace moraine::server::responses
