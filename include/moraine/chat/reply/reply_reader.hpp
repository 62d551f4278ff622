// What a chat syntax's parser is given, and what it must do.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "moraine/chat/reply/reply_sink.hpp"
#include "moraine/chat/tool_signature.hpp"

namespace moraine::detail {

enum class reply_phase {
  undecided,  ///< The model may begin with reasoning or with its answer.
  reasoning,
  content,
};

/// Where the prompt leaves the model.
struct reply_start {
  reply_phase phase = reply_phase::content;
  std::string said{};  ///< The reasoning or content that is carried on, if any.
};

struct reply_setting {
  reply_start start{};
  std::vector<tool_signature> tools{};  ///< Without any, a call is only text.

  /// A constraint checks all from the end of the reasoning on. So that is read to the letter of the `call_frame`, no
  /// call may come from the reasoning, and what follows the reasoning in the same text is dropped.
  bool constrained = false;

  /// The syntax's markers are tokens, and each token comes in one piece. So a reader may take text that merely spells a
  /// marker for text.
  bool whole_markers = false;
};

enum class reply_end {
  not_yet,
  turn,   ///< The model ended its turn.
  limit,  ///< It was cut off.
};

/// Splits one reply into reasoning, content and calls. What it finds must not depend on how the text is divided.
class reply_reader {
 public:
  virtual ~reply_reader() = default;

  /// `text` is whole characters. At the end, nothing may stay held back.
  virtual void read(std::string_view text, reply_end end, reply_sink& out) = 0;

  virtual reply_phase phase() const = 0;
};

}  // namespace moraine::detail
