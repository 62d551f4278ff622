// Token lists that share their beginnings, with a node for each KV page.
#pragma once

#include <algorithm>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/tensor.hpp"

namespace moraine::detail {

inline int common_length(std::span<const token> a, std::span<const token> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

inline bool starts_with(std::span<const token> whole, std::span<const token> prefix) {
  return prefix.size() <= whole.size() && std::ranges::equal(whole.first(prefix.size()), prefix);
}

/// Only a node with a full page has children, and none of them is a prefix of another.
struct prefix_node {
  prefix_node* parent = nullptr;
  int start = 0;  ///< The tokens before its own.
  std::vector<token> tokens{};
  std::vector<prefix_node*> children{};
  int holds = 0;  ///< Without these and without children, it goes.

  int page = -1;               ///< In the runner's pool,
  std::byte* block = nullptr;  ///< or in RAM, or in both.
  std::int64_t used = 0;
  std::list<prefix_node>::iterator self{};
};

class prefix_tree {
 public:
  struct walk {
    std::vector<prefix_node*> path;  ///< Tokens may leave the last one part-way.
    int length = 0;                  ///< Of the tokens that it has.
  };

  std::list<prefix_node>& nodes() { return nodes_; }
  const std::list<prefix_node>& nodes() const { return nodes_; }

  walk follow(std::span<const token> tokens) const {
    walk found;
    for (const prefix_node* at = &root_; found.length == page_tokens * std::ssize(found.path);) {
      const auto shared = [rest = tokens.subspan(found.length)](const prefix_node* child) {
        return common_length(child->tokens, rest);
      };
      const auto best = std::ranges::max_element(at->children, {}, shared);
      if (best == at->children.end() || shared(*best) == 0) break;
      found.length += shared(*best);
      at = found.path.emplace_back(*best);
    }
    return found;
  }

  /// Whether the first `length` tokens on the way to `node` begin `tokens`, which gave `along`.
  static bool leads_to(const prefix_node& node, int length, const walk& along, std::span<const token> tokens) {
    const int depth = node.start / page_tokens;
    return length <= along.length && (depth == 0 || node.parent == along.path[depth - 1]) &&
           starts_with(tokens.subspan(node.start), std::span(node.tokens).first(length - node.start));
  }

  /// Calls `visit(node, grew)` for each node that ends up with no more than these tokens. Returns the last node.
  template <class Visit>
  prefix_node& insert(std::span<const token> tokens, Visit visit) {
    prefix_node* at = &root_;
    for (int start = 0; start < std::ssize(tokens); start += page_tokens) {
      const auto own = tokens.subspan(start, std::min<std::size_t>(page_tokens, tokens.size() - start));
      const auto agrees = std::ranges::find_if(at->children, [&](const prefix_node* child) {
        return starts_with(own, child->tokens) || starts_with(child->tokens, own);
      });
      if (agrees == at->children.end()) {
        nodes_.push_front({at, start});
        nodes_.front().self = nodes_.begin();
        at = at->children.emplace_back(&nodes_.front());
      } else {
        at = *agrees;
      }
      const bool grew = own.size() > at->tokens.size();
      if (grew) at->tokens.assign(own.begin(), own.end());
      if (own.size() == at->tokens.size()) visit(*at, grew);
    }
    return *at;
  }

  /// Gives up a hold, and calls `leaving(node)` for each node that goes with it.
  template <class Leaving>
  void release(prefix_node* node, Leaving leaving) {
    --node->holds;
    while (node != &root_ && node->holds == 0 && node->children.empty()) {
      leaving(*node);
      std::erase(node->parent->children, node);
      nodes_.erase(std::exchange(node, node->parent)->self);
    }
  }

  static std::vector<prefix_node*> path_to(prefix_node* node) {
    std::vector<prefix_node*> path(node->start / page_tokens + 1);
    for (auto each = path.rbegin(); each != path.rend(); ++each) *each = std::exchange(node, node->parent);
    return path;
  }

 private:
  prefix_node root_;
  std::list<prefix_node> nodes_;
};

}  // namespace moraine::detail
