// Refusals that a caller of the engine may want to tell from the others.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "moraine/core/error.hpp"

namespace moraine {

/// The prompt does not fit the context.
class prompt_too_long : public bad_request {
 public:
  prompt_too_long(std::string field, std::size_t tokens, int context)
      : bad_request(std::move(field),
                    detail::message("prompt is too long: ", tokens, " tokens > ", context, " maximum")),
        tokens_(tokens),
        context_(context) {}

  std::size_t tokens() const noexcept { return tokens_; }
  int context() const noexcept { return context_; }

 private:
  std::size_t tokens_;
  int context_;
};

/// Too many requests are waiting. The same one may succeed later.
class queue_full : public error {
 public:
  using error::error;
};

/// An unloaded model could not be loaded, usually because another program has its memory. A later try may succeed.
class load_failed : public error {
 public:
  explicit load_failed(const std::string& cause) : error("the model could not be loaded: " + cause) {}
};

}  // namespace moraine
