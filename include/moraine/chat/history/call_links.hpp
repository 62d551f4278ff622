// Links each result in a history to its call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "moraine/chat/history/turn.hpp"

namespace moraine::detail {

/// Gives every call an id that the template accepts, and every result its call's id and name. The results after a
/// message are put in the order of its calls, since most templates show neither.
class call_links {
 public:
  static void make(std::vector<turn>& turns, bool short_ids) {
    call_links links;
    for (auto at = turns.begin(); at != turns.end(); ++at) {
      if (at->calls.empty()) continue;
      links.link(*at, at + 1, std::find_if(at + 1, turns.end(), [](const turn& each) { return each.role != "tool"; }));
    }
    for (turn& each : turns) {
      for (boost::json::value& call : each.calls) {
        if (short_ids) call.at("id") = shortened(string_at(call, "id"));
      }
      if (each.role != "tool") continue;
      const std::string id(id_of(each));
      if (const auto name = links.names_.find(id); name != links.names_.end()) each.rest.emplace("name", name->second);
      if (short_ids) each.rest["tool_call_id"] = shortened(id);
    }
  }

  static std::string_view id_of(const turn& result) {
    const auto* id = result.rest.if_contains("tool_call_id");
    return id && id->is_string() ? std::string_view(id->get_string()) : std::string_view();
  }

 private:
  using iterator = std::vector<turn>::iterator;

  /// The same for the same id in every request, so that the prompt keeps its prefix. The hash is FNV-1a.
  static std::string shortened(std::string_view id) {
    constexpr std::string_view digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    constexpr std::size_t length = 9;
    if (id.size() == length && id.find_first_not_of(digits) == id.npos) return std::string(id);
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const char byte : id) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
    std::string made;
    for (; made.size() < length; hash /= digits.size()) made += digits[hash % digits.size()];
    return made;
  }

  void link(turn& caller, iterator first, iterator last) {
    std::map<std::string, std::size_t, std::less<>> places;
    for (boost::json::value& call : caller.calls) {
      ++count_;
      if (string_at(call, "id").empty()) call.get_object()["id"] = shortened(std::to_string(count_));
      const std::string id(string_at(call, "id"));
      places.try_emplace(id, &call - caller.calls.data());
      names_.try_emplace(id, string_at(call.at("function"), "name"));
    }
    const auto place = [&](const turn& result) {
      const auto found = places.find(id_of(result));
      return found == places.end() ? caller.calls.size() : found->second;
    };

    std::vector<bool> answered(caller.calls.size() + 1);
    for (auto result = first; result != last; ++result) answered[place(*result)] = true;
    std::size_t next = 0;
    for (auto result = first; result != last; ++result) {
      while (next < caller.calls.size() && answered[next]) ++next;
      if (id_of(*result).empty() && next < caller.calls.size()) {
        result->rest["tool_call_id"] = caller.calls[next++].at("id");
      }
      // Some clients use the same ids again in each turn.
      if (const std::size_t own = place(*result); own < caller.calls.size()) {
        result->rest.emplace("name", caller.calls[own].at("function").at("name"));
      }
    }
    std::stable_sort(first, last, [&](const turn& a, const turn& b) { return place(a) < place(b); });
  }

  std::map<std::string, std::string> names_;  // By id, for results that come late.
  std::size_t count_ = 0;
};

}  // namespace moraine::detail
