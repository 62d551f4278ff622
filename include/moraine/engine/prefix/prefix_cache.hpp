// Saved prefixes: which to keep, in which memory, and how one becomes a sequence again.
#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "moraine/engine/prefix/prefix_disk.hpp"
#include "moraine/engine/prefix/save_points.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/engine/runner/sequence_memory.hpp"

namespace moraine::detail {

/// What keeping something is worth: the tokens that it would spare, fading with the tokens read since its last use.
/// Small requests therefore neither outbid a large conversation nor age it.
inline double prefix_worth(double spared, std::int64_t age) { return spared / static_cast<double>(age + 2048); }

/// An entry is a place in the tree, with the recurrent state there, in RAM. Its KV pages stay in the runner's pool
/// until that is needed. A model without such state can start from any place on the way to an entry.
class prefix_cache {
 public:
  using state_blocks = std::vector<std::byte*>;

  struct restored {
    int sequence, length;
  };

  prefix_cache(runner& model, std::uint64_t ram_bytes, const std::optional<std::filesystem::path>& folder,
               std::uint64_t disk_bytes)
      : model_(model),
        memory_(*model.memory()),
        pool_(memory_.pages()),
        sizes_(memory_.bytes()),
        ram_(ram_bytes, sizes_.block(), [this](std::span<std::byte> region) { return memory_.pin(region); }) {
    if (folder) disk_.emplace(*folder, disk_bytes, memory_.identity(), sizes_);
  }

  bool has_states() const { return sizes_.state > 0; }
  std::uint64_t block_bytes() const { return sizes_.block(); }
  const page_pool& pool() const { return pool_; }
  const prefix_tree& tree() const { return tree_; }

  /// Fewer tokens than this are read again about as soon as their state is saved and restored.
  int least_length() const { return std::max(1, static_cast<int>(sizes_.state / (mib / 4))); }

  void pass_time(int tokens) { clock_ += tokens; }

  /// How many of the first tokens have been seen before, whether or not a state lies there.
  int known(std::span<const token> tokens) const { return tree_.follow(tokens).length; }

  /// How many of them `restore` would give.
  int longest(std::span<const token> tokens) const {
    return std::max(in_memory(tokens), disk_ ? disk_->find(tokens).length : 0);
  }

  /// The pages of the pool that `restore` would share.
  std::vector<int> shared_pages(std::span<const token> tokens) const {
    std::vector<int> pages;
    const auto along = tree_.follow(tokens.first(longest(tokens)));
    for (const prefix_node* node : std::span(along.path).first(along.length / page_tokens)) {
      if (node->page >= 0) pages.push_back(node->page);
    }
    return pages;
  }

  /// Opens a sequence that has read as many of the tokens as can be. Open sequences must leave room for those.
  restored restore(std::span<const token> tokens) {
    while (disk_) {
      const auto far = disk_->find(tokens);
      if (far.length <= in_memory(tokens)) break;
      disk_->touch(far.from);
      if (const auto sequence = load(tokens.first(far.length), nullptr, far.from.get())) return {*sequence, far.length};
      if (disk_->find(tokens).from == far.from) break;
    }
    touch(tokens);
    const auto near = tokens.first(in_memory(tokens));
    const auto sequence = near.empty() ? std::nullopt : load(near, has_states() ? last_on(near) : nullptr, nullptr);
    return sequence ? restored{*sequence, static_cast<int>(near.size())} : restored{model_.open(), 0};
  }

  /// Marks what lies on the way as just used.
  void touch(std::span<const token> tokens) {
    const auto along = tree_.follow(tokens);
    for (prefix_node* node : along.path) node->used = clock_;
    for (entry& each : entries_) {
      if (prefix_tree::leads_to(*each.node, each.length, along, tokens)) each.used = clock_;
    }
  }

  /// RAM for the state after these tokens, unless it is there already or all else is worth more.
  /// Pass the result to `add` or `give_back`.
  std::optional<state_blocks> reserve(std::span<const token> tokens, save_reason reason) {
    const int length = static_cast<int>(tokens.size()), gap = length - in_memory(tokens);
    if (gap == 0 || length < least_length() || sizes_.state_blocks() > ram_.size()) return std::nullopt;
    const double worth = prefix_worth(reason == save_reason::spare ? gap : length, 0);
    while (ram_.free() < sizes_.state_blocks()) {
      if (!drop_copies(sizes_.state_blocks()) && !evict(worth, 1)) return std::nullopt;
    }
    state_blocks blocks(sizes_.state_blocks());
    for (auto& block : blocks) block = ram_.take();
    return blocks;
  }

  void give_back(const state_blocks& blocks) {
    for (std::byte* block : blocks) ram_.give_back(block);
  }

  /// Enters the first tokens of a sequence, with the state after them.
  void add(int sequence, std::span<const token> tokens, state_blocks state, save_reason reason) {
    const auto pages = pool_.pages_of(sequence);
    prefix_node& last = tree_.insert(tokens, [&](prefix_node& node, bool grew) {
      const int page = pool_.retain(pages[node.start / page_tokens]);
      drop_page(node);
      node.page = page;
      if (grew) drop_block(node);
    });
    ++last.holds;
    const auto along = tree_.follow(tokens);
    entry added{&last, static_cast<int>(tokens.size()), std::move(state), reason};
    if (has_states()) added.previous = last_on(tokens);
    for (auto next = entries_.begin(); next != entries_.end();) {
      entry& each = *next++;
      if (!prefix_tree::leads_to(*each.node, each.length, along, tokens)) continue;
      each.superseded |= reason == save_reason::turn && added.length - each.length > few_tokens;
      if (!has_states()) remove(each);
    }
    entries_.push_back(std::move(added));
    touch(tokens);
    if (entries_.size() > most_entries) evict(HUGE_VAL, std::numeric_limits<int>::max());
  }

  /// Enters a sequence as it stands, if that is worth the RAM.
  void save(int sequence, std::span<const token> tokens, save_reason reason = save_reason::spare) {
    auto state = reserve(tokens, reason);
    if (!state) return;
    for (int i = 0; i < std::ssize(*state); ++i)
      memory_.read_state(sequence, i * sizes_.block(), {(*state)[i], sizes_.in_state_block(i)});
    if (has_states()) memory_.wait();
    add(sequence, tokens, std::move(*state), reason);
  }

  /// Moves pages to RAM, or gives entries up, until so many of the pool's are free. False if sequences hold too many.
  bool free_pages(int count) {
    while (pool_.free_pages() < count) {
      std::vector<prefix_node*> movable;
      for (prefix_node& node : tree_.nodes()) {
        if (node.page >= 0 && pool_.users(node.page) == 1) movable.push_back(&node);
      }
      if (pool_.free_pages() + std::ssize(movable) < count) return false;
      std::ranges::sort(movable, {}, [](auto* node) { return std::tuple(!node->block, node->used, -node->start); });
      for (prefix_node* node : std::span(movable).first(count - pool_.free_pages())) {
        if (!node->block && ram_.free() == 0) break;
        if (!node->block) memory_.read_page(node->page, node->block = ram_.take());
        drop_page(*node);
      }
      memory_.wait();
      const int lacking = count - pool_.free_pages();
      if (lacking > 0 && !drop_copies(lacking) && !evict(HUGE_VAL, lacking)) return false;
    }
    return true;
  }

  /// Writes the entries to the folder, if there is one. The worthiest go last, so that they stay.
  void flush(const std::function<void()>& on_progress) {
    if (!disk_) return;
    entries_.sort([&](const entry& a, const entry& b) { return worth(a) < worth(b); });
    for (const entry& each : entries_) {
      write_out(each);
      on_progress();
    }
    disk_->drain();
  }

  /// Adds its own part to the first of these.
  void report(prefix_store_status& vram, prefix_store_status& ram, prefix_store_status& disk) const {
    for (const prefix_node& node : tree_.nodes()) {
      if (node.page >= 0 && pool_.users(node.page) == 1) vram.bytes += sizes_.page;
    }
    ram = {0, ram_.used() * sizes_.block()};
    for (const entry& each : entries_) ++(has_states() || each.node->page < 0 ? ram : vram).entries;
    if (disk_) disk = disk_->status();
  }

 private:
  static constexpr std::size_t most_entries = 256;

  struct entry {
    prefix_node* node;
    int length;
    state_blocks state;
    save_reason reason;
    bool superseded = false;          ///< A later turn has been saved beyond it.
    const entry* previous = nullptr;  ///< What would serve in its place.
    std::int64_t used = 0;

    int gap() const { return length - (previous ? previous->length : 0); }
  };

  /// Keeps what a sequence is being made from, while room is made for it.
  struct loan {
    prefix_cache& owner;
    prefix_node* node;
    std::vector<int> pages{};

    ~loan() {
      for (const int page : pages) owner.pool_.drop(page);
      if (node) owner.release(node);
      owner.lent_ = nullptr;
    }
  };

  double worth(const entry& of) const {
    const int spared = of.reason == save_reason::spare ? of.gap() : of.length;
    return prefix_worth(of.superseded ? of.gap() / 4.0 : spared, clock_ - of.used);
  }

  const entry* last_on(std::span<const token> tokens) const {
    const auto along = tree_.follow(tokens);
    const entry* best = nullptr;
    for (const entry& each : entries_) {
      if ((!best || each.length > best->length) && prefix_tree::leads_to(*each.node, each.length, along, tokens))
        best = &each;
    }
    return best;
  }

  int in_memory(std::span<const token> tokens) const {
    if (!has_states()) return known(tokens);
    const entry* last = last_on(tokens);
    return last ? last->length : 0;
  }

  /// Takes each page from the nearest memory that has it, and the state from `near` or `far`.
  std::optional<int> load(std::span<const token> tokens, const entry* near, const prefix_disk::entry* far) {
    const int length = static_cast<int>(tokens.size()), count = ceil_div(length, page_tokens);
    auto [path, covered] = tree_.follow(tokens);
    if (covered < length) path.resize(covered / page_tokens);
    if (near) path.back() = near->node;
    loan held{*this, path.empty() ? nullptr : path.back()};
    if (held.node) ++held.node->holds;
    lent_ = near;
    for (const prefix_node* node : path) {
      if (node->page >= 0) held.pages.push_back(pool_.retain(node->page));
    }

    std::vector<std::int32_t> pages;
    for (int i = 0; i < count; ++i) {
      prefix_node* node = i < std::ssize(path) ? path[i] : nullptr;
      const bool full = i < length / page_tokens;
      if (full && node && node->page >= 0) {
        pages.push_back(node->page);
        continue;
      }
      // A few at a time, so that two conversations can trade places when RAM has no room for both.
      if (pool_.free_pages() == 0) {
        memory_.wait();
        if (!free_pages(std::min(count - i, 32)) && !free_pages(1)) return std::nullopt;
      }
      const int page = pages.emplace_back(held.pages.emplace_back(pool_.take()));
      if (!node) {
        const auto piece = disk_->read(*far, i);
        if (!piece.empty()) memory_.write_page(page, piece.data());
        memory_.wait();
        if (piece.empty()) return std::nullopt;
      } else if (node->page >= 0) {
        memory_.copy_page(node->page, page);
      } else {
        memory_.write_page(page, node->block);
        if (full) node->page = pool_.retain(page);
      }
    }

    const int sequence = model_.open();
    memory_.adopt(sequence, tokens, pages);
    bool sound = true;
    for (int i = 0; i < sizes_.state_blocks() && sound; ++i) {
      const auto piece = near ? std::span<const std::byte>(near->state[i], sizes_.in_state_block(i))
                              : disk_->read(*far, far->pages + i);
      sound = !piece.empty();
      memory_.write_state(sequence, i * sizes_.block(), piece);
      if (!near) memory_.wait();
    }
    memory_.wait();
    if (sound) return sequence;
    model_.close(sequence);
    return std::nullopt;
  }

  /// Frees RAM that repeats pages of the pool, until so many blocks are free. False if there is none.
  bool drop_copies(int wanted) {
    const auto before = ram_.free();
    for (prefix_node& node : tree_.nodes()) {
      if (node.page >= 0 && ram_.free() < wanted) drop_block(node);
    }
    return ram_.free() > before;
  }

  /// Gives up the least worthy entry, unless it is worth more than `offer`. One without a state loses only its last
  /// `pages`.
  bool evict(double offer, int pages) {
    entry* victim = nullptr;
    for (entry& each : entries_) {
      if (&each != lent_ && (!victim || worth(each) < worth(*victim))) victim = &each;
    }
    if (!victim || worth(*victim) > offer) return false;
    write_out(*victim);
    prefix_node* kept = victim->node;
    for (; pages > 0 && kept->parent && kept->children.size() <= (kept == victim->node ? 0U : 1U); --pages)
      kept = kept->parent;
    if (has_states() || pages > 0 || !kept->parent) {
      remove(*victim);
    } else {
      ++kept->holds;
      release(std::exchange(victim->node, kept));
      victim->length = kept->start + page_tokens;
    }
    return true;
  }

  /// A state that is close to an earlier one, and was passed by a later one, is not worth the disk's wear.
  void write_out(const entry& from) {
    if (!disk_ || (from.superseded && from.gap() < 4 * least_length())) return;
    const auto path = prefix_tree::path_to(from.node);
    std::vector<token> tokens;
    for (const prefix_node* node : path) tokens.insert(tokens.end(), node->tokens.begin(), node->tokens.end());
    tokens.resize(from.length);
    disk_->store(tokens, [&](std::size_t index, std::span<std::byte> into) {
      const std::byte* source = index < path.size() ? path[index]->block : from.state[index - path.size()];
      if (source) {
        std::copy_n(source, into.size(), into.begin());
      } else {
        memory_.read_page(path[index]->page, into.data());
        memory_.wait();
      }
    });
  }

  void remove(const entry& doomed) {
    for (entry& each : entries_) {
      if (each.previous == &doomed) each.previous = doomed.previous;
    }
    give_back(doomed.state);
    release(doomed.node);
    entries_.remove_if([&](const entry& each) { return &each == &doomed; });
  }

  void release(prefix_node* held) {
    tree_.release(held, [&](prefix_node& node) {
      drop_page(node);
      drop_block(node);
    });
  }

  void drop_page(prefix_node& node) {
    if (node.page >= 0) pool_.drop(std::exchange(node.page, -1));
  }

  void drop_block(prefix_node& node) {
    if (node.block) ram_.give_back(std::exchange(node.block, nullptr));
  }

  runner& model_;
  sequence_memory& memory_;
  page_pool& pool_;
  sequence_bytes sizes_;
  block_pool ram_;
  std::optional<prefix_disk> disk_;
  prefix_tree tree_;
  std::list<entry> entries_;
  const entry* lent_ = nullptr;
  std::int64_t clock_ = 0;  ///< In tokens read.
};

}  // namespace moraine::detail
