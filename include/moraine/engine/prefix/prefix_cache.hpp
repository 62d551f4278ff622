// Moves saved prefixes between sequences, RAM and the folder. docs/prefix-cache.md gives the policy.
#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "moraine/engine/prefix/prefix_disk.hpp"
#include "moraine/engine/prefix/prefix_pages.hpp"
#include "moraine/engine/prefix/ram_entries.hpp"
#include "moraine/engine/runner/runner.hpp"

namespace moraine::detail {

/// An entry's KV pages stay in the runner's pool until that is needed. A model without recurrent state can start from
/// any place on the way to an entry.
class prefix_cache {
 public:
  struct restored {
    int sequence, length;
  };

  prefix_cache(runner& model, std::uint64_t ram_bytes, const std::optional<disk_setting>& disk)
      : model_(model),
        memory_(*model.memory()),
        pool_(memory_.pages()),
        sizes_(memory_.bytes()),
        ram_(ram_bytes, sizes_.block(), [this](std::span<std::byte> region) { return memory_.pin(region); }) {
    if (disk) disk_.emplace(*disk, sizes_);
  }

  bool has_states() const { return sizes_.state > 0; }
  std::uint64_t block_bytes() const { return sizes_.block(); }
  const page_pool& pool() const { return pool_; }
  const prefix_tree& tree() const { return pages_.tree(); }

  /// Whether states go straight to the folder. Then they can be saved only between steps, by `keep`.
  bool bypasses_ram() const { return disk_ && sizes_.state_blocks() > ram_.size(); }

  /// Fewer tokens than this are read again about as soon as their state is saved and restored.
  int least_length() const { return std::max(1, static_cast<int>(sizes_.state / (mib / 4))); }

  void pass_time(int tokens) { entries_.pass_time(tokens); }

  /// How many of the first tokens have been seen before, whether or not a state lies there.
  int known(const prompt_view& text) const { return tree().follow(text).length; }

  /// How many of them `restore` would give.
  int longest(const prompt_view& text) const { return std::max(in_memory(text), disk_ ? disk_->find(text).length : 0); }

  /// The pages of the pool that `restore` would share.
  std::vector<int> shared_pages(const prompt_view& text) const {
    std::vector<int> pages;
    const auto along = tree().follow(text.first(longest(text)));
    for (const prefix_node* node : std::span(along.path).first(along.length / page_tokens)) {
      if (node->page >= 0) pages.push_back(node->page);
    }
    return pages;
  }

  /// For a prompt that is about to start: marks what lies on its way as just used, and looks for news in the folder.
  void expect(const prompt_view& text) {
    entries_.touch(text);
    if (disk_) disk_->look();
  }

  /// Opens a sequence that has read as many of the tokens as can be. Open sequences must leave room for those.
  restored restore(const prompt_view& text) {
    while (disk_) {
      const auto far = disk_->find(text);
      if (far.length <= in_memory(text)) break;
      disk_->touch(*far.from);
      if (const auto sequence = load(text.first(far.length), nullptr, far.from.get())) return {*sequence, far.length};
      if (disk_->find(text).from == far.from) break;
    }
    entries_.touch(text);
    const auto near = text.first(in_memory(text));
    const auto sequence =
        near.size() == 0 ? std::nullopt : load(near, has_states() ? entries_.last_on(near) : nullptr, nullptr);
    return sequence ? restored{*sequence, near.size()} : restored{model_.open(), 0};
  }

  /// RAM for the state after this text, unless it is there already or all else is worth more.
  /// Pass the result to `add` or `give_back`.
  std::optional<state_blocks> reserve(const prompt_view& text, save_reason reason) {
    const int length = text.size(), gap = length - in_memory(text);
    if (gap == 0 || length < least_length() || sizes_.state_blocks() > ram_.size()) return std::nullopt;
    const double worth = prefix_worth(reason == save_reason::spare ? gap : length, 0);
    while (ram_.free() < sizes_.state_blocks()) {
      if (!pages_.drop_copies(sizes_.state_blocks()) && !evict(worth, 1)) return std::nullopt;
    }
    state_blocks blocks(sizes_.state_blocks());
    for (auto& block : blocks) block = ram_.take();
    return blocks;
  }

  void give_back(const state_blocks& blocks) {
    for (std::byte* block : blocks) ram_.give_back(block);
  }

  /// Enters the first tokens of a sequence, with the state after them.
  void add(int sequence, const prompt_view& text, state_blocks state, save_reason reason) {
    ram_entry added{pages_.insert(sequence, text), text.size(), std::move(state), reason};
    if (has_states()) added.previous = entries_.last_on(text);
    for (ram_entry* each : entries_.on_way(text)) {
      each->superseded |= reason == save_reason::turn && added.length - each->length > few_tokens;
      if (!has_states()) remove(*each);
    }
    entries_.add(std::move(added));
    entries_.touch(text);
    if (entries_.all().size() > most_entries) evict(HUGE_VAL, std::numeric_limits<int>::max());
  }

  /// Enters a sequence as it stands, if that is worth the RAM.
  void save(int sequence, const prompt_view& text, save_reason reason = save_reason::spare) {
    auto state = reserve(text, reason);
    if (!state) return;
    for (int i = 0; i < std::ssize(*state); ++i)
      memory_.read_state(sequence, i * sizes_.block(), {(*state)[i], sizes_.in_state_block(i)});
    if (has_states()) memory_.wait();
    add(sequence, text, std::move(*state), reason);
  }

  /// The same, but what RAM does not take goes to the folder.
  void keep(int sequence, const prompt_view& text, save_reason reason) {
    save(sequence, text, reason);
    const int least_gain = reason == save_reason::spare ? least_length() : 1;
    if (!disk_ || text.size() < least_length() || text.size() - longest(text) < least_gain) return;
    const int pages = ceil_div(text.size(), page_tokens);
    disk_->store(text, [&](int index, std::span<std::byte> into) {
      if (index < pages) {
        memory_.read_page(pool_.pages_of(sequence)[index], into.data());
      } else {
        memory_.read_state(sequence, (index - pages) * sizes_.block(), into);
      }
      memory_.wait();
    });
  }

  /// Moves pages to RAM, or gives entries up, until so many of the pool's are free. False if sequences hold too many.
  bool free_pages(int count) {
    while (pool_.free_pages() < count) {
      if (pool_.free_pages() + pages_.idle_pages() < count) return false;
      pages_.move_to_ram(count - pool_.free_pages());
      const int lacking = count - pool_.free_pages();
      if (lacking > 0 && !pages_.drop_copies(lacking) && !evict(HUGE_VAL, lacking)) return false;
    }
    return true;
  }

  /// For a pool whose free pages hold experts: so many pages are about to be taken, and a few more than that leave. So
  /// the pool drains at a cost in proportion to the work at hand. It is left as it is if RAM could not make up for it.
  void drain(int pages) {
    constexpr int more = 16;
    if (ram_.size() >= 3 * pool_.size()) free_pages(pool_.free_pages() + std::min(pages + more, pages_.idle_pages()));
  }

  /// Writes the entries to the folder, if there is one. The worthiest go last, so that they stay.
  void flush(const std::function<void()>& on_progress) {
    if (!disk_) return;
    entries_.sort();
    for (const ram_entry& each : entries_.all()) {
      write_out(each);
      on_progress();
    }
  }

  /// Adds its own part to the first of these.
  void report(prefix_store_status& vram, prefix_store_status& ram, prefix_store_status& disk) const {
    vram.bytes += pages_.idle_pages() * sizes_.page;
    ram = {0, ram_.used() * sizes_.block()};
    for (const ram_entry& each : entries_.all()) ++(has_states() || each.node->page < 0 ? ram : vram).entries;
    if (disk_) disk = disk_->status();
  }

 private:
  static constexpr std::size_t most_entries = 256;

  /// Keeps what a sequence is being made from, while room is made for it.
  struct loan {
    prefix_cache& owner;
    prefix_node* node;
    std::vector<int> pages{};

    ~loan() {
      for (const int page : pages) owner.pool_.drop(page);
      if (node) owner.pages_.release(node);
      owner.lent_ = nullptr;
    }
  };

  int in_memory(const prompt_view& text) const {
    if (!has_states()) return known(text);
    const ram_entry* last = entries_.last_on(text);
    return last ? last->length : 0;
  }

  /// Takes each page from the nearest memory that has it, and the state from `near` or `far`.
  std::optional<int> load(const prompt_view& text, const ram_entry* near, const disk_entry* far) {
    const int length = text.size(), count = ceil_div(length, page_tokens);
    auto [path, covered] = tree().follow(text);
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
    memory_.adopt(sequence, text, pages);
    bool sound = true;
    for (int i = 0; i < sizes_.state_blocks() && sound; ++i) {
      const auto piece = near ? std::span<const std::byte>(near->state[i], sizes_.in_state_block(i))
                              : disk_->read(*far, far->pages() + i);
      sound = !piece.empty();
      memory_.write_state(sequence, i * sizes_.block(), piece);
      if (!near) memory_.wait();
    }
    memory_.wait();
    if (sound) return sequence;
    model_.close(sequence);
    return std::nullopt;
  }

  /// Gives up the least worthy entry, unless it is worth more than `offer`. One without a state loses only its last
  /// `pages`.
  bool evict(double offer, int pages) {
    ram_entry* victim = entries_.least_worthy(lent_);
    if (!victim || entries_.worth(*victim) > offer) return false;
    write_out(*victim);
    prefix_node* kept = victim->node;
    for (; pages > 0 && kept->parent && kept->children.size() <= (kept == victim->node ? 0U : 1U); --pages)
      kept = kept->parent;
    if (has_states() || pages > 0 || !kept->parent) {
      remove(*victim);
    } else {
      ++kept->holds;
      pages_.release(std::exchange(victim->node, kept));
      victim->length = kept->start() + page_tokens;
    }
    return true;
  }

  /// A state that is close to an earlier one, and was passed by a later one, is not worth the disk's wear.
  void write_out(const ram_entry& from) {
    if (!disk_ || (from.superseded && from.gap() < 4 * least_length())) return;
    const auto path = prefix_tree::path_to(from.node);
    prompt_copy text{.scope = from.node->text.scope};
    for (const prefix_node* node : path) text.append(node->text.view());
    disk_->store(text.view().first(from.length), [&](std::size_t index, std::span<std::byte> into) {
      const std::byte* source = index < path.size() ? path[index]->block : from.state[index - path.size()];
      if (source) {
        std::copy_n(source, into.size(), into.begin());
      } else {
        memory_.read_page(path[index]->page, into.data());
        memory_.wait();
      }
    });
  }

  void remove(const ram_entry& doomed) {
    give_back(doomed.state);
    pages_.release(doomed.node);
    entries_.erase(doomed);
  }

  runner& model_;
  sequence_memory& memory_;
  page_pool& pool_;
  sequence_bytes sizes_;
  block_pool ram_;
  prefix_pages pages_{memory_, ram_};
  ram_entries entries_{pages_.tree()};
  std::optional<prefix_disk> disk_;
  const ram_entry* lent_ = nullptr;
};

}  // namespace moraine::detail
