// Prompts that share their beginnings, with a node for each KV page.
#pragma once

#include <algorithm>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/tensor.hpp"
#include "moraine/engine/runner/prompt.hpp"

namespace moraine::detail {

/// Only a node with a full page has children, and none of them is a prefix of another.
struct prefix_node {
  prefix_node* parent = nullptr;
  prompt_copy text{};  ///< Of its own page.
  std::vector<prefix_node*> children{};
  int holds = 0;  ///< Without these and without children, it goes.

  int page = -1;               ///< In the runner's pool,
  std::byte* block = nullptr;  ///< or in RAM, or in both.
  std::int64_t used = 0;
  std::list<prefix_node>::iterator self{};

  int start() const { return text.start; }
};

class prefix_tree {
 public:
  struct walk {
    std::vector<prefix_node*> path;  ///< Tokens may leave the last one part-way.
    int length = 0;                  ///< Of the tokens that it has.
  };

  std::list<prefix_node>& nodes() { return nodes_; }
  const std::list<prefix_node>& nodes() const { return nodes_; }

  walk follow(const prompt_view& text) const {
    walk found;
    for (const prefix_node* at = &root_; found.length == page_tokens * std::ssize(found.path);) {
      const auto shared = [rest = text.slice(found.length, page_tokens)](const prefix_node* child) {
        return common_length(child->text.view(), rest);
      };
      const auto best = std::ranges::max_element(at->children, {}, shared);
      if (best == at->children.end() || shared(*best) == 0) break;
      found.length += shared(*best);
      at = found.path.emplace_back(*best);
    }
    return found;
  }

  /// Whether the first `length` tokens on the way to `node` begin `text`, which gave `along`.
  static bool leads_to(const prefix_node& node, int length, const walk& along, const prompt_view& text) {
    const int depth = node.start() / page_tokens;
    return length <= along.length && (depth == 0 || node.parent == along.path[depth - 1]) &&
           starts_with(text.after(node.start()), node.text.view().first(length - node.start()));
  }

  /// Calls `visit(node, grew)` for each node that ends up with no more than this text. Returns the last node.
  template <class Visit>
  prefix_node& insert(const prompt_view& text, Visit visit) {
    prefix_node* at = &root_;
    for (int start = 0; start < text.size(); start += page_tokens) {
      const auto own = text.slice(start, page_tokens);
      const auto agrees = std::ranges::find_if(at->children, [&](const prefix_node* child) {
        return starts_with(own, child->text.view()) || starts_with(child->text.view(), own);
      });
      if (agrees == at->children.end()) {
        nodes_.push_front({at});
        nodes_.front().self = nodes_.begin();
        at = at->children.emplace_back(&nodes_.front());
      } else {
        at = *agrees;
      }
      const bool grew = own.size() > at->text.size();
      if (grew) at->text = prompt_copy::of(own);
      if (own.size() == at->text.size()) visit(*at, grew);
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
    std::vector<prefix_node*> path(node->start() / page_tokens + 1);
    for (auto each = path.rbegin(); each != path.rend(); ++each) *each = std::exchange(node, node->parent);
    return path;
  }

 private:
  prefix_node root_;
  std::list<prefix_node> nodes_;
};

}  // namespace moraine::detail
