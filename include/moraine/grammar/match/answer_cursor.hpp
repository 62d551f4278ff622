// A whole answer as it is being written.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "moraine/grammar/match/answer_plan.hpp"
#include "moraine/grammar/match/json_cursor.hpp"
#include "moraine/grammar/match/marked_cursor.hpp"
#include "moraine/grammar/match/parameter_cursor.hpp"

namespace moraine::detail::grammar {

/// Where the bytes so far leave open which part of the answer they are, each reading is a strand. There are few.
class answer_cursor {
 public:
  explicit answer_cursor(answer_plan& plan) : plan_(&plan) {
    for (any_part& part : first_parts(plan, true)) strands_.push_back({{}, std::move(part)});
  }

  /// Before the first byte. Only for a frame with messages.
  void begin_with_header() { strands_ = {{{}, header{.may_reason = true}}}; }

  bool push(unsigned char byte) {
    step now{*plan_, byte};
    std::size_t kept = 0;
    for (strand& each : strands_) {
      if (!now.feed(each)) continue;
      if (&each != &strands_[kept]) strands_[kept] = std::move(each);
      ++kept;
    }
    strands_.erase(strands_.begin() + static_cast<std::ptrdiff_t>(kept), strands_.end());
    for (strand& each : now.born) strands_.push_back(std::move(each));
    return !strands_.empty() && (!longest_detour_ || detour() <= *longest_detour_);
  }

  /// A copy that takes no byte which begins a detour or adds to one. A detour is a key that the schema merely fails to
  /// forbid, digits that only an exponent can save, or needless zeros.
  answer_cursor direct(bool guessing) const {
    answer_cursor copy = *this;
    copy.longest_detour_ = std::max(detour(), guessing ? 0 : long_detour - 1);
    return copy;
  }

  bool may_end() const {
    return std::ranges::any_of(strands_, [&](const strand& each) {
      return each.due.empty() && std::visit([&](const auto& part) { return ends(part); }, each.part);
    });
  }

  outlook ahead() const {
    outlook best;
    for (const strand& each : strands_) {
      if (!each.due.empty()) continue;
      const auto fork = [](const auto& part) { return detour_ahead_of(part); };
      if (longest_detour_ && std::visit(fork, each.part) > *longest_detour_) return {};
      const outlook found = std::visit([](const auto& part) { return ahead_of(part); }, each.part);
      if (strands_.size() == 1) return found;
      if (found.room == unlimited) return found.among_others();
      best.nearly_free |= found.nearly_free;
    }
    return best;
  }

  /// Lets the plan's network forget the states that it has made, but for this cursor's. All others are then spoilt.
  void restart_rules(budget& cost) {
    int kept = 0;  // In a header, it is still at its start.
    for (strand& each : strands_) {
      if (auto* text = std::get_if<network_cursor>(&each.part)) kept = std::exchange(text->state, 0);
    }
    plan_->rules->restart(kept, cost);
  }

  bool operator==(const answer_cursor&) const = default;

 private:
  using tool = answer_plan::tool;
  static constexpr int max_outer_blanks = 2;

  struct header {
    bool may_reason = false;
    bool is_started = false;
    bool operator==(const header&) const = default;
  };
  struct lead {
    bool may_call = true;
    int blanks = 0;
    bool operator==(const lead&) const = default;
  };
  struct prose {
    character_reader reader{};
    word_watch ends{};
    bool may_be_call = false;  // Calls need no opener at the start, and only blanks have come.
    bool is_remark = false;    // Another message may follow.
    bool operator==(const prose&) const = default;
  };
  struct opened {
    bool operator==(const opened&) const = default;
  };
  struct call_head {
    const tool* first;
    const tool* last;
    std::size_t matched = 0;
    bool operator==(const call_head&) const = default;
  };
  struct json_arguments {
    json_cursor value;
    bool operator==(const json_arguments&) const = default;
  };
  struct parameter_gap {
    const tool* called;
    container_ptr arguments;
    bool operator==(const parameter_gap&) const = default;
  };
  struct parameter_key {
    const tool* called;
    key_cursor key;
    bool operator==(const parameter_key&) const = default;
  };
  struct parameter_value {
    const tool* called;
    parameter_cursor value;
    bool operator==(const parameter_value&) const = default;
  };
  struct call_gap {
    bool operator==(const call_gap&) const = default;
  };
  struct trail {
    int blanks = 0;
    bool operator==(const trail&) const = default;
  };

  using any_part =
      std::variant<header, lead, prose, json_cursor, string_cursor, network_cursor, opened, call_head, json_arguments,
                   marked_cursor, parameter_gap, parameter_key, parameter_value, call_gap, trail>;

  struct strand {
    std::string_view due;  // Fixed text before the part.
    any_part part;
    bool operator==(const strand&) const = default;
  };

  static std::vector<any_part> first_parts(answer_plan& plan, bool may_call) {
    std::vector<any_part> parts;
    if (plan.free_text) parts.emplace_back(prose{.may_be_call = plan.frame.bare});
    if (!plan.free_text && (plan.json || may_call)) parts.emplace_back(lead{may_call});
    if (plan.rules) parts.emplace_back(network_cursor{&*plan.rules});
    if (plan.text) std::get<string_cursor>(parts.emplace_back(string_cursor())).add(nullptr, *plan.text);
    return parts;
  }

  /// One byte. Each `read` says whether its own strand takes it.
  struct step {
    answer_plan& plan;
    unsigned char byte;
    std::vector<strand> born{};

    bool feed(strand& some) {
      if (some.due.empty()) return std::visit([&](auto& part) { return read(part); }, some.part);
      const bool matches = begins(some.due);
      some.due.remove_prefix(1);
      return matches;
    }

    bool begins(std::string_view text) const { return text.empty() || static_cast<unsigned char>(text[0]) == byte; }
    bool is_outer_blank(int& blanks) const { return (byte == ' ' || byte == '\n') && ++blanks <= max_outer_blanks; }
    call_head any_head() const { return {plan.tools.data(), plan.tools.data() + plan.tools.size()}; }

    /// The byte may be the first of another part.
    void branch(std::string_view due, any_part part) {
      strand other{due, std::move(part)};
      if (feed(other)) born.push_back(std::move(other));
    }

    /// The byte was the last of its part.
    bool then(any_part part) {
      born.push_back({{}, std::move(part)});
      return false;
    }

    void branch_to_calls() {
      if (plan.tools.empty()) return;
      for (const std::string_view opener : plan.frame.openers) branch(opener, opened{});
      if (plan.frame.bare) branch({}, opened{});
    }

    /// The reasoning itself never comes here, so another header follows its own.
    bool read(header& part) {
      const message_frame& messages = *plan.frame.messages;
      if (!part.is_started) branch(messages.start, header{part.may_reason, true});
      if (part.may_reason) branch(messages.reasoning, header{});
      if (plan.free_text && !plan.tools.empty()) branch(messages.remark, prose{.is_remark = true});
      if (begins(messages.answer)) {
        for (any_part& first : first_parts(plan, false)) branch(messages.answer, std::move(first));
      }
      branch_to_calls();
      return false;
    }

    bool read(lead& part) {
      if (plan.json) branch({}, json_cursor(plan.json));
      if (part.may_call) branch_to_calls();
      return (plan.json || !plan.tools.empty()) && is_outer_blank(part.blanks);
    }

    bool read(prose& part) {
      const auto next = part.reader.push(byte, false);
      if (std::ranges::all_of(next, &character_range::empty)) return false;
      if (part.ends.push(static_cast<char>(byte), plan.prose_ends)) {
        if (!plan.frame.messages) return !plan.tools.empty() && then(opened{});
        return part.is_remark && part.ends.tail == plan.frame.messages->end && then(header{});
      }
      if (!part.may_be_call || is_blank(static_cast<char>(byte))) return true;
      part.may_be_call = false;
      if (!begins(plan.frame.before_first.empty() ? plan.frame.before_name : plan.frame.before_first)) return true;
      branch({}, opened{});
      return false;
    }

    bool read(json_cursor& part) const { return part.push(byte); }
    bool read(string_cursor& part) const { return part.push(byte, false); }
    bool read(network_cursor& part) const { return part.push(byte); }
    bool read(trail& part) const { return is_outer_blank(part.blanks); }

    bool read(opened& /*part*/) {
      branch(plan.frame.before_first, any_head());
      return false;
    }

    bool read(call_head& part) {
      const auto found = std::ranges::equal_range(part.first, part.last, byte, {}, [&](const tool& each) {
        return static_cast<unsigned char>(each.head[part.matched]);
      });
      part = {found.begin(), found.end(), part.matched + 1};
      if (found.empty() || part.first->head.size() > part.matched) return !found.empty();
      const container_ptr& arguments = part.first->arguments;
      if (!plan.frame.string_mark.empty()) return then(marked_cursor(arguments, plan.frame.string_mark));
      if (!plan.frame.parameters) return then(json_arguments{json_cursor(arguments)});
      return then(parameter_gap{part.first, container::open(arguments, true)});
    }

    bool read(json_arguments& part) {
      if (part.value.ended()) branch(plan.frame.after_arguments, call_gap{});
      return part.value.push(byte);
    }

    bool read(marked_cursor& part) {
      if (part.ended()) branch(plan.frame.after_arguments, call_gap{});
      return part.push(byte);
    }

    bool read(parameter_gap& part) {
      if (begins(plan.frame.after_arguments) && part.arguments->closed())
        branch(plan.frame.after_arguments, call_gap{});
      if (!begins(plan.frame.parameters->before_key)) return false;
      key_cursor key(part.arguments);
      if (key.possible()) branch(plan.frame.parameters->before_key, parameter_key{part.called, std::move(key)});
      return false;
    }

    bool read(parameter_key& part) {
      const std::string_view after_key = plan.frame.parameters->after_key;
      if (!begins(after_key) || !part.key.between_characters()) return byte >= ' ' && part.key.push(byte, false);
      if (const container_ptr arguments = part.key.ended()) {
        const json_types types = part.called->signature.types_of(part.key.text());
        branch(after_key, parameter_value{part.called, {arguments, types, value_ending(*plan.frame.parameters)}});
      }
      return false;
    }

    bool read(parameter_value& part) {
      const std::string_view after_value = plan.frame.parameters->after_value;
      if (const container_ptr arguments = begins(after_value) ? part.value.ended(byte) : nullptr) {
        branch(after_value, parameter_gap{part.called, arguments});
      }
      return part.value.push(byte);
    }

    bool read(call_gap& /*part*/) {
      // A model that only shows a call as an example must be able to go on. Its text finds the next opener by itself.
      const bool goes_on = plan.free_text && plan.parallel_calls && !plan.frame.after_last.empty();
      branch(plan.frame.after_last, goes_on ? any_part(prose{}) : trail{});
      if (plan.parallel_calls && !(goes_on && plan.frame.between.starts_with(plan.frame.after_last))) {
        branch(plan.frame.between, any_head());
      }
      return false;
    }
  };

  static bool ends(const prose& part) { return part.reader.between_characters(); }
  static bool ends(const json_cursor& part) { return part.ended() != nullptr; }
  static bool ends(const string_cursor& part) { return !part.matched().empty(); }
  static bool ends(const network_cursor& part) { return part.may_end(); }
  static bool ends(const trail& /*part*/) { return true; }
  bool ends(const call_gap& /*part*/) const { return plan_->frame.after_last.empty(); }
  bool ends(const json_arguments& part) const {
    return plan_->frame.after_arguments.empty() && ends(call_gap{}) && ends(part.value);
  }
  static bool ends(const auto& /*part*/) { return false; }

  static outlook ahead_of(const prose& part) {
    if (!part.ends.tail.empty() || part.may_be_call) return {.nearly_free = true};
    return {unlimited, token_traits::escaped, !part.reader.between_characters()};
  }
  static outlook ahead_of(const json_cursor& part) { return part.ahead(); }
  static outlook ahead_of(const string_cursor& part) { return part.ahead(); }
  static outlook ahead_of(const network_cursor& part) { return part.ahead(); }
  static outlook ahead_of(const json_arguments& part) { return part.value.ahead(); }
  static outlook ahead_of(const marked_cursor& part) { return part.ahead(); }
  static outlook ahead_of(const parameter_key& part) { return part.key.ahead().but_for(token_traits::marker); }
  static outlook ahead_of(const parameter_value& part) { return part.value.ahead(); }
  static outlook ahead_of(const auto& /*part*/) { return {}; }

  int detour() const {
    int least = std::numeric_limits<int>::max();
    for (const strand& each : strands_) {
      least = std::min(least, std::visit([](const auto& part) { return detour_of(part); }, each.part));
    }
    return least;
  }

  static int detour_of(const json_cursor& part) { return part.detour(); }
  static int detour_of(const json_arguments& part) { return part.value.detour(); }
  static int detour_of(const marked_cursor& part) { return part.detour(); }
  static int detour_of(const parameter_key& part) { return part.key.detour(); }
  static int detour_of(const parameter_value& part) { return part.value.detour(); }
  static int detour_of(const auto& /*part*/) { return 0; }

  // Where plain text may begin a detour, no outlook can stand in for trying it.
  static int detour_ahead_of(const json_cursor& part) { return part.detour_ahead(); }
  static int detour_ahead_of(const json_arguments& part) { return part.value.detour_ahead(); }
  static int detour_ahead_of(const marked_cursor& part) { return part.detour_ahead(); }
  static int detour_ahead_of(const parameter_key& part) { return part.key.detour_ahead(); }
  static int detour_ahead_of(const parameter_value& part) { return part.value.detour_ahead(); }
  static int detour_ahead_of(const auto& /*part*/) { return 0; }

  answer_plan* plan_;
  std::vector<strand> strands_;
  std::optional<int> longest_detour_;
};

}  // namespace moraine::detail::grammar
