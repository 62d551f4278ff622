// Where Hugging Face's own tools keep their files and the user's token.
#pragma once

#include "hub/confidential.hpp"
#include "hub/http.hpp"
#include "options/text_file.hpp"

namespace moraine::server::hub {

inline fs::path hugging_face_home() {
  return environment("HF_HOME", (detail::os::xdg_cache_folder().value_or("/") / "huggingface").string());
}

struct access_token {
  std::string secret;  ///< May be empty.
  std::string source;  ///< For messages.

  /// `HF_TOKEN`, or else the one of `hf auth login`. Most repositories need none, so a bad file is only a note.
  static access_token find(terminal& user, std::string_view endpoint) {
    if (auto given = checked(environment("HF_TOKEN"), "HF_TOKEN"); !given.secret.empty()) return given;
    const fs::path file = environment("HF_TOKEN_PATH", (hugging_face_home() / "token").string());
    const std::string disabled = lower(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
    if (disabled == "1" || disabled == "on" || disabled == "yes" || disabled == "true" || !size_of(file)) return {};
    if (!is_confidential(endpoint)) {
      user.say("note: the token of `hf auth login` is not sent over plain HTTP; HF_TOKEN would be");
      return {};
    }
    try {
      return checked(read_text_file(file, "a token"), "the token in " + file.string());
    } catch (const error& failure) {
      user.say(message("note: no token is sent: ", failure.what()));
      return {};
    }
  }

 private:
  static access_token checked(std::string text, const std::string& source) {
    text.erase(text.find_last_not_of(" \t\r\n") + 1).erase(0, text.find_first_not_of(" \t\r\n"));
    if (std::ranges::any_of(text, [](char letter) { return letter <= ' ' || letter > '~'; })) {
      throw error(source + ": expected printable ASCII without spaces");
    }
    return {std::move(text), source};
  }
};

}  // namespace moraine::server::hub
