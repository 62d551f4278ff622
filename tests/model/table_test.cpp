// The n-gram table on a disk: its cache, reading ahead, and the cutting of spans.
#include <numeric>
#include <set>

#include "model/variants.hpp"
#include "moraine/engine/runner/span_cuts.hpp"
#include "moraine/memory/table_reader.hpp"

namespace moraine::test {
namespace {

/// A file with one table, whose values count up. It is on the disk, and out of the system's cache if that can be.
struct counting_table : scratch_folder {
  static constexpr int width = 24, height = 100'000;

  gguf::model file = write();
  const gguf::tensor& table = file.tensors()[0];
  detail::cpu::worker_pool pool{2};
  std::mt19937 random{3};

  gguf::model write() const {
    std::vector<float> values(at(width, height));
    std::iota(values.begin(), values.end(), 0.0F);
    gguf_writer out(path() / "table.gguf", {},
                    std::array{gguf::tensor{"table", {width, height, 1, 1}, format_id::f32}});
    out.write(std::as_bytes(std::span(values)));
    out.commit();
    gguf::model written(path() / "table.gguf");
    written.drop_cache(written.tensors()[0]);
    return written;
  }

  std::vector<std::uint64_t> draw(std::size_t count, std::uint64_t below = height) {
    std::vector<std::uint64_t> rows(count);
    for (auto& row : rows) row = random() % below;
    return rows;
  }

  void check_read(table_reader& reader, std::span<const std::uint64_t> rows, bool as_step = false) {
    std::vector<float> got(rows.size() * width), expected;
    as_step ? reader.read(rows, got.data()) : reader.read(rows, got.data(), pool);
    for (const std::uint64_t row : rows) {
      for (int i = 0; i < width; ++i) expected.push_back(static_cast<float>(row * width + i));
    }
    BOOST_CHECK(got == expected);
  }

  void check_prompt(table_reader& reader, const std::vector<std::uint64_t>& rows, std::size_t batch) {
    reader.read_ahead(rows);
    for (std::size_t done = 0; done < rows.size(); done += batch) {
      const std::size_t count = std::min(batch, rows.size() - done);
      BOOST_REQUIRE(reader.await(done, count, [] { return true; }));
      check_read(reader, std::span(rows).subspan(done, count));
    }
  }
};

/// When a prompt of distinct rows is done, if each span is chosen as the one before ends.
double paced_seconds(const span_costs& costs, int tokens, double reads_a_second, std::vector<int>& spans) {
  const auto arrival = [&](int end) { return 16.0 * end / reads_a_second; };
  double now = 0;
  spans.clear();
  for (int done = 0; done < tokens; done += spans.back()) {
    std::vector<double> ready;
    for (int end = done; end < tokens;)
      ready.push_back(std::max(0.0, arrival(end = std::min(tokens, end + span_costs::unit)) - now));
    spans.push_back(costs.first_span(tokens - done, ready));
    now = std::max(now, arrival(done + spans.back())) + costs.of(spans.back());
  }
  return now;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(ngram_table)

BOOST_FIXTURE_TEST_CASE(each_distinct_row_is_read_once, counting_table) {
  table_reader reader(file, table);
  const auto rows = draw(6000, 4000);
  const std::uint64_t distinct = std::set(rows.begin(), rows.end()).size();
  check_prompt(reader, rows, 700);
  BOOST_TEST(reader.disk_reads() == distinct);
  check_prompt(reader, rows, 6000);
  check_read(reader, std::span(rows).first(128), true);
  BOOST_TEST(reader.disk_reads() == distinct);
  BOOST_TEST(reader.forecast(0, rows.size(), 4000) == (std::vector{0.0, 0.0}));
}

BOOST_FIXTURE_TEST_CASE(a_prompt_may_be_far_longer_than_the_cache, counting_table) {
  table_reader reader(file, table, 512 * row_cache::bytes_per_row(width * sizeof(float)));
  const auto rows = draw(5000);
  check_prompt(reader, rows, 300);
  BOOST_TEST(reader.disk_reads() <= rows.size());
  check_prompt(reader, draw(3000), 1400);
}

BOOST_FIXTURE_TEST_CASE(steps_and_other_prompts_may_come_between, counting_table) {
  table_reader reader(file, table, 0);
  for (int round = 0; round < 40; ++round) {
    reader.read_ahead(draw(500, 200));
    check_read(reader, draw(128, 200), true);
    check_read(reader, draw(90, 200));
    if (round % 4 == 0) check_prompt(reader, draw(200, 200), 50);
  }
}

BOOST_FIXTURE_TEST_CASE(a_failed_read_is_reported_and_not_cached, counting_table) {
  table_reader reader(file, table);
  const std::string whole = read_file(file.path());
  const auto written = last_write_time(file.path());
  const auto rows = draw(3000);
  resize_file(file.path(), whole.size() / 2);
  check_refused<damaged_file>([&] { check_prompt(reader, rows, 3000); }, {"table.gguf", "truncated"});
  write_file(file.path(), whole);
  last_write_time(file.path(), written);
  check_prompt(reader, rows, 3000);
}

BOOST_FIXTURE_TEST_CASE(waiting_can_be_cancelled, counting_table) {
  table_reader reader(file, table);
  reader.read_ahead(draw(height));
  BOOST_TEST(!reader.await(0, height, [] { return false; }));
}

BOOST_FIXTURE_TEST_CASE(a_table_in_the_systems_cache_is_read_from_there, counting_table) {
  read_file(file.path());
  table_reader reader(file, table);
  const bool in_ram = reader.in_ram();
  BOOST_REQUIRE(in_ram || !os::reads_are_cached());  // Without that cache, it depends on the disk.
  check_read(reader, draw(1000));
  check_read(reader, draw(16), true);
  BOOST_TEST((reader.disk_reads() == 0U) == in_ram);
  resize_file(file.path(), file_size(file.path()) - 1);
  check_refused<damaged_file>([&] { check_read(reader, draw(1000, height / 2)); }, {"table.gguf", "truncated"});
  check_refused<damaged_file>([&] { check_read(reader, draw(16, height / 2), true); }, {"table.gguf", "truncated"});
}

BOOST_AUTO_TEST_CASE(a_table_on_the_disk_gives_the_same_logits) {
  variant padded(qwen4exp);
  auto& [header, bytes] = padded.tensors.at("per_layer_token_embd.weight");
  const std::int64_t times = 16 * mib / bytes.size();  // So that loading and sampling leave most of it uncached.
  header.shape[1] *= times;
  bytes.resize(bytes.size() * times);
  const sample text{"long", fixture(qwen4exp.folder.string()) / "long"};
  with_session(padded.write("padded.gguf"), {.batch = 32}, [&](session& s) {
    s.file().drop_cache(*s.file().find(header.name));
    reader first = s.open(text), second = s.open(text);
    s.step({{first, 70}});
    s.step({{first, 50}, {second, 90}});
    s.read(second, odd_sizes, 100);
    s.finish(first);
    s.finish(second);
  });
}

BOOST_AUTO_TEST_CASE(spans_are_cut_only_where_that_gains) {
  constexpr int tokens = 32768;
  const span_costs resident{0.12e-3, 0}, uploading{0.12e-3, 0.8}, from_disk{0.12e-3, 9};
  std::vector<int> spans;
  for (const double reads : {77e3, 120e3, 500e3}) {
    const double longer = std::max(16 * tokens / reads, resident.of(tokens));
    BOOST_TEST(paced_seconds(resident, tokens, reads, spans) < 1.2 * longer);
    const double took = paced_seconds(uploading, tokens, reads, spans);
    BOOST_TEST_MESSAGE(reads << " reads a second: " << took << " s in " << spans.size() << " spans from " << spans[0]);
    BOOST_TEST(took < longer + 2 * uploading.of(span_costs::unit));
    paced_seconds(from_disk, tokens, reads, spans);
    BOOST_TEST(spans.size() == 1U);
  }
  paced_seconds(resident, tokens, 1e9, spans);
  BOOST_TEST(spans.size() == 1U);
}

BOOST_AUTO_TEST_CASE(the_cost_of_a_token_is_learned) {
  for (const double upload : {0.0, 0.8}) {
    const span_costs real{0.2e-3, upload};
    for (const int tokens : {5000, 30'000}) {
      span_costs guess{1e-3, upload};
      guess.learn(tokens, real.of(tokens));
      BOOST_CHECK_CLOSE_FRACTION(guess.token_seconds, real.token_seconds, 1e-9);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_step_in_pieces_gives_what_a_whole_one_does) {
  with_session(qwen4exp, {}, [](session& s) {
    const sample& text = s.samples[0];
    reader own = s.open(text), at_a_cut = s.open(text), inside = s.open(text);
    const std::array saves{save_point{at_a_cut.position = 40, at_a_cut.sequence},
                           save_point{inside.position = 70, inside.sequence}};
    std::vector<int> indices, expected(50);
    std::iota(expected.begin(), expected.end(), 50);
    std::vector<double> shares;
    const step_hooks hooks{.logits =
                               [&](int, int index, std::span<const float> logits) {
                                 indices.push_back(index);
                                 own.errors.add(index, logits, &text.logits[index * logits.size()], HUGE_VAL);
                               },
                           .progress = [&](double share) { shares.push_back(share); }};
    BOOST_TEST(step_in_pieces(
        {own.sequence, std::span(text.tokens).first(100), 50, saves}, hooks,
        [](int done) { return std::min(40, 100 - done); },
        [&](const segment& piece, const step_hooks& its) { return s.engine().step(std::span(&piece, 1), its); }));
    BOOST_TEST(indices == expected);
    BOOST_TEST((std::ranges::is_sorted(shares) && shares.back() > 0.8 && shares.back() < 1));
    for (reader* copy : {&at_a_cut, &inside}) s.read(*copy, {9, 1}, 20);
    for (const reader* each : {&own, &at_a_cut, &inside}) s.finish(*each);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
