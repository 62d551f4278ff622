// What the completion routes share: an answer has several choices, each told whole or in chunks.
#pragma once

#include <boost/json/object.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/lazy_json.hpp"
#include "api/line_limits.hpp"
#include "api/outcome.hpp"
#include "api/progress.hpp"
#include "api/service.hpp"

namespace moraine::server {

/// The form in which a client wants its choices.
struct choice_form {
  const service& served;
  progress_report progress;
  bool streamed = false;
  bool usage_chunk = false;
  bool logprobs = false;
  bool scores_draws = false;  ///< The scores are probabilities after sampling.
  bool keeps_stop_string = false;
  bool hides_reasoning = false;
  bool whole_calls = false;  ///< A chunk never has part of a call.
  line_limits lines{};
  std::size_t per_prompt = 1;  ///< The choices of one prompt follow each other.
};

struct told_token {
  token id = 0;
  std::optional<float> logprob{};
  std::int64_t offset = 0;  ///< In characters, from the start of the choice's text.
  std::vector<scored_token> alternatives{};
};

/// What has not been sent of a choice: in a stream the latest delta, and otherwise all.
struct choice_news {
  std::size_t index = 0;
  delta joined{};  ///< Its text and its calls.
  std::shared_ptr<std::vector<told_token>> tokens = std::make_shared<std::vector<told_token>>();
  std::optional<summary> totals{};  ///< Once it has ended.
  bool has_line_break = false;      ///< Also in what has been sent.
};

/// The prompt with which a choice's text begins.
struct echo {
  std::string text;
  std::vector<token> tokens;
};

class choice_writer : public answer_writer {
 public:
  static constexpr std::size_t max_choices = 64;                         ///< The engine's queue holds no more.
  static constexpr std::size_t max_held_bytes = std::size_t{128} << 20;  ///< Of an answer that is not streamed.

  /// Submits the choices of one prompt.
  void submit(request& wanted, const answer_rules& rules, std::vector<generation>& running,
              const echo* start = nullptr);

  bool streamed() const final { return form_.streamed; }
  std::string opening() final;
  void turn_to(std::size_t choice) final { current_ = choice; }
  std::string catch_up(const generation& source) final;
  std::string write(const delta& piece) final;
  std::string write(const summary& totals) final;
  std::optional<summary> early_end() final;
  body_source rest() final;
  std::string keep_alive(const prompt_progress& now) final;
  bool shows_progress() const final;
  reply fail(const std::exception& failure) override;

 protected:
  explicit choice_writer(const choice_form& form) : form_(form) {}

  const choice_form& form() const { return form_; }

  /// Of all choices, with each prompt counted once.
  summary sum() const;

  /// As OpenAI's chat and llama.cpp give a token's score, with those of its alternatives.
  boost::json::value scores_of(const choice_news& news, lazy_json& lists) const;

  /// A chunk as it is sent. By default it is a server-sent event.
  virtual std::string framed(const boost::json::value& chunk) const;

 private:
  struct choice {
    choice_news unsent;
    progress_report progress;
    std::vector<token> unscored{};  ///< The echo's tokens that have no score yet, the next one last.
    std::int64_t characters = 0;
    line_limits lines{};
    bool is_cut = false;
  };

  /// One chunk of a stream, which has one choice, or the whole document.
  virtual boost::json::value tell(const std::vector<choice_news>& news, lazy_json& lists) const = 0;
  virtual std::string first_chunk(std::size_t /*choice*/) const { return ""; }

  /// Ends the stream, whose `last` chunk has not been sent.
  virtual std::string close(boost::json::value last) const = 0;

  /// What a stream sends that has nothing to say.
  virtual std::string filler() const { return ": keep-alive\n\n"; }

  /// Whether chunks tell of tokens that bring no text.
  virtual bool tells_tokens() const { return form_.logprobs; }

  void add_token(choice& to, const delta& piece);
  std::string progress_chunk(const choice& of) const;
  boost::json::value take_chunk(choice& from) const;

  choice_form form_;
  std::vector<choice> choices_;
  std::size_t current_ = 0, ended_ = 0, held_bytes_ = 0;
};

/// Checks that there are not too many choices.
choice_form read_choice_form(const service& served, const fields& body, std::size_t prompts);

/// The number of alternatives, if the member `name` asks for scores.
std::optional<int> read_alternatives(const fields& body, std::string_view name);

}  // namespace moraine::server
