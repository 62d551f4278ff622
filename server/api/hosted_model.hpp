// A model that has been loaded at least once, with all that the server keeps for it.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "api/responses/store.hpp"
#include "api/service.hpp"
#include "options/known_model.hpp"

namespace moraine::server {

inline bool is_loaded(const engine& model) { return model.residence().state == load_state::ready; }

inline bool is_busy(const engine& model) {
  const engine_status now = model.status();
  return now.waiting > 0 || std::ranges::any_of(now.slots, &slot_status::busy) ||
         model.residence().state == load_state::loading;
}

struct model_recipe {
  engine_options loading;
  boost::json::object request_defaults;  ///< For the fields that a request leaves out.
  bool like_llama = false;
};

/// Any thread may call any member.
class hosted_model {
 public:
  /// What belongs to one API key.
  struct account {
    service served;
    responses::store stored{};
  };

  /// Throws what the engine does, or `bad_request` for defaults that would make every request fail.
  hosted_model(known_model name, model_recipe recipe)
      : name_(std::move(name)),
        request_defaults_(std::move(recipe.request_defaults)),
        like_llama_(recipe.like_llama),
        engine_(recipe.loading) {
    syntax_.spellings = std::vector<std::string>();  // Only the grammars need them, and they are megabytes.
    account_of("").served.check_defaults();
  }

  const known_model& name() const { return name_; }
  const boost::json::object& request_defaults() const { return request_defaults_; }
  const std::string& chat_template() const { return syntax_.chat_template; }
  engine& model() { return engine_; }

  account& account_of(const std::string& key) {
    const std::lock_guard lock(mutex_);
    auto& found = accounts_[key];
    if (!found) {
      found = std::make_unique<account>(
          service{engine_, formats_, syntax_.end_tokens, name_.id, request_defaults_, like_llama_, key});
    }
    return *found;
  }

 private:
  known_model name_;
  boost::json::object request_defaults_;
  bool like_llama_;
  engine engine_;
  answer_syntax syntax_ = engine_.syntax();
  grammars formats_{syntax_};
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<account>> accounts_;
};

}  // namespace moraine::server
