// The KV pages of saved prefixes, which lie in the runner's pool, in RAM, or in both.
#pragma once

#include <tuple>

#include "moraine/engine/prefix/prefix_tree.hpp"
#include "moraine/engine/runner/sequence_memory.hpp"

namespace moraine::detail {

class prefix_pages {
 public:
  prefix_pages(sequence_memory& memory, block_pool& ram) : memory_(memory), pool_(memory.pages()), ram_(ram) {}

  const prefix_tree& tree() const { return tree_; }

  /// Shares the pages of a sequence that begins with `text`. Returns a hold on the last node.
  prefix_node* insert(int sequence, const prompt_view& text) {
    const auto pages = pool_.pages_of(sequence);
    prefix_node& last = tree_.insert(text, [&](prefix_node& node, bool grew) {
      const int page = pool_.retain(pages[node.start() / page_tokens]);
      drop_page(node);
      node.page = page;
      if (grew) drop_block(node);
    });
    ++last.holds;
    return &last;
  }

  void release(prefix_node* held) {
    tree_.release(held, [&](prefix_node& node) {
      drop_page(node);
      drop_block(node);
    });
  }

  /// Those of the pool that no sequence uses.
  int idle_pages() const {
    return static_cast<int>(std::ranges::count_if(tree_.nodes(), [&](const prefix_node& node) { return idle(node); }));
  }

  /// Takes up to so many of those out of the pool, as far as RAM has a copy or a free block.
  void move_to_ram(int count) {
    std::vector<prefix_node*> movable;
    for (prefix_node& node : tree_.nodes()) {
      if (idle(node)) movable.push_back(&node);
    }
    std::ranges::sort(movable, {}, [](auto* node) { return std::tuple(!node->block, node->used, -node->start()); });
    for (prefix_node* node : std::span(movable).first(std::min<std::size_t>(count, movable.size()))) {
      if (!node->block && ram_.free() == 0) break;
      if (!node->block) memory_.read_page(node->page, node->block = ram_.take());
      drop_page(*node);
    }
    memory_.wait();
  }

  /// Frees RAM that repeats pages of the pool, until so many blocks are free. False if there is none.
  bool drop_copies(int wanted) {
    const auto before = ram_.free();
    for (prefix_node& node : tree_.nodes()) {
      if (node.page >= 0 && ram_.free() < wanted) drop_block(node);
    }
    return ram_.free() > before;
  }

 private:
  bool idle(const prefix_node& node) const { return node.page >= 0 && pool_.users(node.page) == 1; }

  void drop_page(prefix_node& node) {
    if (node.page >= 0) pool_.drop(std::exchange(node.page, -1));
  }

  void drop_block(prefix_node& node) {
    if (node.block) ram_.give_back(std::exchange(node.block, nullptr));
  }

  sequence_memory& memory_;
  page_pool& pool_;
  block_pool& ram_;
  prefix_tree tree_;
};

}  // namespace moraine::detail
