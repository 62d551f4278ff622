// Rewrites a conversation's messages into some that a given template shows in full.
#pragma once

#include <algorithm>
#include <boost/json/value.hpp>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "moraine/chat/history/call_links.hpp"

namespace moraine::detail {

/// JSON with the spacing that models saw in training, marked as the request's.
inline marked_text template_json(const boost::json::value& given) {
  static const chat_template snippet("{{ given|tojson }}");
  const boost::json::object variables{{"given", given}};
  return snippet.render({}, {.variables = &variables});
}

/// A turn depends only on its own messages, so that a longer history keeps the prefix of a shorter one.
class history {
 public:
  history(std::vector<turn> turns, const boost::json::array& tools, const template_traits& traits)
      : traits_(traits), syntax_(*traits.syntax), turns_(std::move(turns)) {
    call_links::make(turns_, traits_.needs_short_ids);
    const bool is_plain = tools.empty() && !turns_.empty() && turns_.back().role == "user";
    shows_system_ = traits_.system && (is_plain || traits_.system_always);
    join_system(tools);
    const std::size_t first = leading_system();
    const std::string_view opener = first < turns_.size() ? std::string_view(turns_[first].role) : "tool";
    if (opener == "tool" || (opener == "assistant" && !traits_.assistant_first)) add_empty_query();
    adapt();
    if (!traits_.earlier_turns) fold();
    join_neighbours();
  }

  const std::vector<turn>& turns() const { return turns_; }

  void add_empty_query() { turns_.insert(turns_.begin() + leading_system(), {"user"}); }

  marked_text render(const chat_template& source, render_options options) const {
    const template_mends& mends = syntax_.mends;
    template_input input;
    for (const turn& each : turns_) {
      input.messages.push_back(each.as_message(traits_));
      input.contents.push_back(each.content);
    }
    if (mends.prepare) {
      if (options.tools) input.tools = *std::exchange(options.tools, &input.tools);
      mends.prepare(input);
    }
    options.contents = input.contents;
    marked_text text = source.render(input.messages, options);
    return mends.mend ? mends.mend(text, options.add_generation_prompt) : std::move(text);
  }

 private:
  using iterator = std::vector<turn>::iterator;

  static void join(marked_text& text, const marked_text& more, std::string_view separator = "\n\n") {
    if (!text.empty() && !more.empty()) text.append(separator);
    text.append(more);
  }

  static marked_text between(std::string_view before, const marked_text& text, std::string_view after) {
    marked_text whole = marked_text::trusted(std::string(before));
    whole.append(text);
    whole.append(after);
    return whole;
  }

  static marked_text with_role(const turn& each) {
    return between('<' + each.role + ">\n", each.content, "\n</" + each.role + '>');
  }

  std::size_t leading_system() const { return !turns_.empty() && turns_[0].role == "system" ? 1 : 0; }

  void join_system(const boost::json::array& tools) {
    const auto end = std::ranges::find_if(turns_, [](const turn& each) { return each.role != "system"; });
    const bool offers = !traits_.tools && !tools.empty();
    if (end == turns_.begin() && !offers) return;
    turn joined{"system"};
    for (auto at = turns_.begin(); at != end; ++at) absorb(joined, *at);
    if (offers) {
      marked_text list;
      for (const boost::json::value& tool : tools) list.append(between("", template_json(tool), "\n"));
      join(joined.content, between(syntax_.wording.before_tools, list, syntax_.wording.after_tools));
    }
    turns_.insert(turns_.erase(turns_.begin(), end), std::move(joined));
  }

  void adapt() {
    std::vector<turn> given = std::exchange(turns_, {});
    for (auto at = given.begin(); at != given.end();) {
      turn& each = *at++;
      if (!each.calls.empty()) {
        const auto results = at;
        at = std::find_if(at, given.end(), [](const turn& next) { return next.role != "tool"; });
        add_calls(std::move(each), results, at);
      } else if (each.role == "tool") {
        add_result(std::move(each), traits_.lone_results);
      } else if (each.role == "system" && !(turns_.empty() ? shows_system_ : traits_.late_system)) {
        turns_.push_back({"user", with_role(each)});
      } else {
        turns_.push_back(std::move(each));
      }
    }
  }

  void add_result(turn result, bool is_shown) {
    const tool_wording& words = syntax_.wording;
    if (!is_shown) {
      result = {.role = "user",
                .content = between(words.before_result, result.content, words.after_result),
                .was_result = true};
    }
    turns_.push_back(std::move(result));
  }

  void add_calls(turn caller, iterator result, iterator end) {
    const bool loses_text = !caller.content.empty() && !traits_.text_with_calls;
    const bool as_text = !traits_.calls || (loses_text && !traits_.text_before_calls);
    if (as_text) {
      join(caller.content, write_in_frame(syntax_.frame, std::exchange(caller.calls, {})), "\n");
    } else if (loses_text) {
      turns_.push_back({"assistant", std::exchange(caller.content, {}), std::exchange(caller.reasoning, {})});
    }
    // A template that takes one call at a time gets each with its result.
    const boost::json::array one_by_one =
        traits_.parallel_calls ? boost::json::array() : std::exchange(caller.calls, {});
    if (one_by_one.empty()) turns_.push_back(caller);
    for (const boost::json::value& call : one_by_one) {
      turns_.emplace_back(std::exchange(caller, {"assistant"})).calls.push_back(call);
      for (; result != end && call_links::id_of(*result) == string_at(call, "id"); ++result) {
        add_result(std::move(*result), traits_.results);
      }
    }
    for (; result != end; ++result) add_result(std::move(*result), traits_.results && (!as_text || !traits_.calls));
  }

  /// For a template of one question, that holds all that went before it.
  void fold() {
    const auto first = turns_.begin() + leading_system();
    const auto last = turns_.back().role == "user" ? turns_.end() - 1 : turns_.end();
    if (first >= last) return;
    turn question{"user"};
    for (auto at = first; at != turns_.end(); ++at) {
      if (!at->calls.empty()) join(at->content, write_in_frame(syntax_.frame, at->calls), "\n");
      join(question.content, at < last ? with_role(*at) : at->content);
    }
    turns_.erase(first, turns_.end());
    turns_.push_back(std::move(question));
  }

  static void absorb(turn& kept, const turn& next) {
    join(kept.content, next.content, kept.was_result && next.was_result ? "\n" : "\n\n");
    if (next.reasoning) kept.add_reasoning(*next.reasoning);
    kept.calls.insert(kept.calls.end(), next.calls.begin(), next.calls.end());
    kept.rest.insert(next.rest.begin(), next.rest.end());
  }

  bool must_join(const turn& last, const turn& next) const {
    if (last.was_result && next.was_result) return true;
    if (traits_.repeated_roles || last.role != next.role || next.role == "tool") return false;
    // Joined, they would lose what was split for this template's sake.
    if (last.calls.empty() && next.calls.empty()) return true;
    return traits_.text_with_calls && (traits_.parallel_calls || last.calls.empty() || next.calls.empty());
  }

  void join_neighbours() {
    for (turn& next : std::exchange(turns_, {})) {
      if (!turns_.empty() && must_join(turns_.back(), next)) {
        absorb(turns_.back(), next);
      } else {
        turns_.push_back(std::move(next));
      }
    }
  }

  const template_traits& traits_;
  const chat_syntax& syntax_;
  std::vector<turn> turns_;
  bool shows_system_;
};

}  // namespace moraine::detail
