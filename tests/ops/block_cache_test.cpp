// The GPU's cache of attention blocks: who gets a line, and that attention reads it and gives the same results.
#include <set>

#include "ops/pages.hpp"

namespace moraine::test {
namespace {

struct cache_case {
  int heads, kv_heads, size;
  int budget, block_shift;
};

/// A cache that lasts for several steps, each with another choice of blocks.
class cache_problem {
 public:
  cache_problem(device& on, dice& random, cache_case c, kv_formats formats, int lines, const batch& rows)
      : on_(on),
        random_(random),
        c_(c),
        rows_(rows),
        name_(message("cache_blocks ", c.kv_heads, 'x', c.size, formats, " shift ", c.block_shift, " lines ", lines,
                      rows)),
        owner_(on, name_),
        keys_(random, rows, c.kv_heads, c.size, 0, true, formats.keys),
        values_(keys_, formats.values) {
    for (page_pool* pool : {&keys_, &values_}) pool->fill(rows, [&](int) { return random.normal(); });
    for (const float q : random.normal(at(rows.rows, c.heads * c.size), 1 / std::sqrt(c.size)))
      queries_.push_back(to_f16(q));
    fill_ = {rows.on(owner_), keys_.on(owner_), values_.on(owner_), nullptr, c.budget, c.block_shift, {}};
    fill_.cache = {owner_.poisoned<std::byte>(lines * block_cache::line_bytes(fill_.keys, fill_.values, c.block_shift)),
                   owner_.put(std::vector<std::int32_t>(at(lines, block_cache::tag_words))), lines};
  }

  void step() {
    trial test(on_, message(name_, " step ", steps_++));
    const auto blocks = random_blocks(random_, rows_, c_.budget, c_.block_shift);
    fill_.blocks = test.put(blocks);
    const auto before = owner_.get(fill_.cache.tags);
    test.run(fill_);
    const auto after = owner_.get(fill_.cache.tags);
    check_tags(test, blocks, before, after);

    // What the cache holds is gone from these pages, so it must be read from its line.
    page_pool keys = keys_, values = values_;
    for (const run& each : rows_.runs) {
      for (int position = 0; position < each.position; ++position) {
        const int block = number(each.sequence, position);
        if (after[at(block % fill_.cache.lines, block_cache::tag_words)] != block + 1) continue;
        keys.erase(each.sequence, position);
        values.erase(each.sequence, position);
      }
    }
    const auto uncached = test.get(attend(test, fill_.keys, fill_.values, {}));
    test.require(std::ranges::all_of(uncached, [](float y) { return std::isfinite(y); }), "uncached results have NaN");
    test.expect("cached results", attend(test, keys.on(test), values.on(test), fill_.cache),
                exactly(uncached.data(), uncached.size()), at(c_.heads, c_.size));
  }

 private:
  /// A block's line is its number modulo the lines, and its tag is one more than its number.
  int number(int sequence, int position) const {
    return (keys_.page(sequence, position) * page_tokens + position % page_tokens) >> c_.block_shift;
  }

  void check_tags(trial& test, const std::vector<std::int32_t>& blocks, const std::vector<std::int32_t>& before,
                  const std::vector<std::int32_t>& after) const {
    std::map<int, std::set<std::int32_t>> wanted;  // Tags, by line.
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const row_info& row = rows_.info[i / c_.budget];
      if (blocks[i] < 0 || (blocks[i] + 1) << c_.block_shift > row.position - row.offset) continue;
      const int block = number(row.sequence, blocks[i] << c_.block_shift);
      wanted[block % fill_.cache.lines].insert(block + 1);
    }
    auto expected = before;
    for (const auto& [line, tags] : wanted) {
      const std::int64_t word = at(line, block_cache::tag_words);
      if (!tags.contains(before[word])) expected[word] = tags.contains(after[word]) ? after[word] : *tags.begin();
    }
    const auto word = std::ranges::mismatch(after, expected).in1 - after.begin();
    test.require(after == expected, message("line ", word / block_cache::tag_words, " has a wrong tag or a claim"));
  }

  const float* attend(trial& test, const paged_view& keys, const paged_view& values, block_cache cache) const {
    const activations out = test.output(rows_.rows, c_.heads * c_.size, {.values = true});
    test.run(op::attend{fill_.batch, test.put(queries_), c_.heads, keys, values, fill_.blocks, c_.budget,
                        c_.block_shift, nullptr, 0, out, nullptr, cache});
    return out.values;
  }

  device& on_;
  dice& random_;
  cache_case c_;
  const batch& rows_;
  std::string name_;
  trial owner_;
  page_pool keys_, values_;
  std::vector<std::uint16_t> queries_;
  op::cache_blocks fill_{};
  int steps_ = 0;
};

void try_cache(device& on, dice& random, cache_case c, int lines, const batch& rows) {
  for (const kv_formats& formats : all_kv_formats) {
    cache_problem problem(on, random, c, formats, lines, rows);
    for (int step = 0; step < 3; ++step) problem.step();
  }
}

void check_small_caches(device& on) {
  dice random;
  for (const batch& rows : {batch{{2, 150, 1}}, {{0, 61, 8}}, {{3, 15, 1}, {0, 130, 4}, {4, 2, 3}}}) {
    for (const int lines : {1, 2, 7, 1000}) {
      try_cache(on, random, {4, 2, 256, 8, 2}, lines, rows);
      try_cache(on, random, {3, 1, 64, 5, 1}, lines, rows);  // The scales of a line need padding.
      try_cache(on, random, {6, 3, 128, 3, 4}, lines, rows);
    }
  }
}

void check_real_sizes(device& on) {
  dice random;
  for (const int lines : {600, 8192}) {
    try_cache(on, random, {24, 2, 256, 512, 2}, lines, {{0, 5003, 4}, {3, 2, 1}, {2, 2049, 3}});
  }
}

}  // namespace

BOOST_AUTO_TEST_CASE(pages_and_lines_have_their_stated_sizes) {
  const auto pages = [](kv_element element) { return paged_view{nullptr, nullptr, 0, 2, 256, 0, element}; };
  BOOST_TEST(pages(kv_element::f16).page_bytes() == 2 * page_tokens * 512);
  BOOST_TEST(pages(kv_element::int8).page_bytes() == 2 * page_tokens * 264);
  BOOST_TEST(pages(kv_element::q4).page_bytes() == 2 * page_tokens * 144);
  BOOST_TEST(block_cache::line_bytes(pages(kv_element::int8), pages(kv_element::q4), 2) == 4 * 816);
}

BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_CASE(cache_blocks) { on_the_gpu(check_small_caches); }
BOOST_AUTO_TEST_CASE(cache_blocks_at_real_sizes) { on_the_gpu(check_real_sizes); }
BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
