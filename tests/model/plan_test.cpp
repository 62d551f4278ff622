// The planner needs only a header, so it is tested on files without weights and on machines that do not exist.
#include <cmath>
#include <random>

#include "model/encoders.hpp"
#include "model/planning.hpp"
#include "model/published_shapes.hpp"
#include "moraine/plan/pictures.hpp"
#include "moraine/plan/sizing.hpp"

namespace moraine::test {
namespace {

/// Draws machines and wishes, and lets each machine grow.
class sweep {
 public:
  explicit sweep(unsigned seed) : random_(seed) {}

  int planned = 0, refused = 0;

  /// `encoder` may be null.
  void try_one(const gguf::model& file, bool windows, const std::shared_ptr<const picture_encoder>& encoder) {
    model_ = read_config(file);
    machine host{{}, bytes_between(16 * gib, 128 * gib), one_of({4, 8, 16})};
    wishes wanted{.context = std::min(one_of({2048, 8192, 40'960, 81'920, 131'072, 262'144}), model_.trained_context),
                  .kv = one_of({kv_format::f16, kv_format::int8, kv_format::k8v4, kv_format::q4_0})};
    if (const int batch = one_of({0, 0, 0, 0, 100, 512, 3200, 5632, 6400, 7168, 8192})) wanted.prefill_batch = batch;
    wanted.encoder = encoder;
    if (encoder) wanted.picture_tokens = one_of({64, 1024, 4096, 16'384});
    for (int card = 0, cards = one_of({1, 1, 2, 3}); card < cards; ++card) {
      // Plans differ most among the small cards.
      const std::uint64_t vram = bytes_between(4 * gib, one_of({8, 96}) * gib);
      add_card(host, vram, one_of({75, 86, 89, 120}));
      wanted.devices.push_back(card);
    }
    if (windows) host = on_windows(host, host.free_ram_bytes + 6 * gib, one_of<std::uint64_t>({0, 2, 8, 64}) * gib);
    double before = predicted_ms(file, host, wanted);
    for (int step = 0; step < 4; ++step) {
      const std::uint64_t more = step < 2 ? bytes_between(16 * mib, gib) : bytes_between(gib, 32 * gib);
      if (step % 2 == 0) {
        gpu_info& card = host.gpus[random_() % host.gpus.size()];
        card.free_bytes += more;
        if (windows) card.budgets->vram_bytes += more;
      } else {
        host.free_ram_bytes += more;
      }
      if (windows) *host.commit_bytes += more;
      const double after = predicted_ms(file, host, wanted);
      BOOST_CHECK_MESSAGE(after <= before, in_words(host, wanted)
                                               << ": " << after << " ms, but " << before << " with " << more
                                               << " bytes less " << (step % 2 == 0 ? "VRAM" : "RAM"));
      before = after;
    }
  }

 private:
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  /// Even on a logarithmic scale.
  std::uint64_t bytes_between(double least, double most) {
    return static_cast<std::uint64_t>(least * std::pow(most / least, std::ldexp(random_(), -32)));
  }

  static std::string in_words(const machine& host, const wishes& wanted) {
    std::string text = message("context ", *wanted.context, ", KV format ", static_cast<int>(wanted.kv), ", batch ",
                               wanted.prefill_batch.value_or(0), ", ", host.cores, " cores, RAM ", host.free_ram_bytes);
    if (wanted.encoder) text += message(", pictures of ", *wanted.picture_tokens);
    if (host.commit_bytes) text += message(", Windows commits ", *host.commit_bytes);
    for (const gpu_info& card : host.gpus) {
      text += message(", sm_", card.architecture, " with ", card.free_bytes + card.context_bytes);
    }
    return text;
  }

  /// The encoder may take the last stage's scratch, and its experts' slots if they are a cache.
  static void check_room_for_pictures(const plan& p, const wishes& wanted) {
    BOOST_TEST(p.picture_tokens == wanted.picture_tokens.value_or(0));
    const stage_plan& last = p.stages.back();
    BOOST_TEST(picture_needs::of(p).scratch_bytes({last.gpu->architecture, last.gpu->multiprocessors}) <=
               last.vram.scratch + (last.expert_slots < last.experts ? last.vram.experts : 0));
    BOOST_TEST(picture_needs::of(p).least_ram_bytes() <= p.ram.overhead);
  }

  /// A refusal takes for ever.
  double predicted_ms(const gguf::model& file, const machine& host, const wishes& wanted) {
    BOOST_TEST_INFO_SCOPE(in_words(host, wanted));
    try {
      const plan p = make_plan(file, host, wanted);
      check_sound(p, host, model_.layer_count(), model_.experts);
      BOOST_TEST(p.context == *wanted.context);
      BOOST_CHECK(p.kv == wanted.kv);
      BOOST_TEST((p.batch == wanted.prefill_batch.value_or(p.batch) || !p.given_up.empty()));
      check_room_for_pictures(p, wanted);
      ++planned;
      return p.predicted_token_ms;
    } catch (const does_not_fit&) {
      ++refused;
      return HUGE_VAL;
    }
  }

  std::mt19937 random_;
  model_config model_;
};

/// Shorter batches take other kernels, with other buffers. None may need more than the longest span was given.
void check_scratch(const gguf::model& file, const model_config& layers, int trials) {
  std::mt19937 random(7);
  const auto from = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
  for (const int batch : {1, 8, 9, 12, 15, 16, 33, 65, 128, 1000}) {
    for (const int architecture : {0, 75, 86}) {
      const pass_limits limits{std::max(batch, 512), batch};
      const sequence_limits lengths{from(limits.span, 6000), 1};
      footprint size(file, {layers, {architecture, 48}, lengths, limits, architecture > 0});
      const std::uint64_t planned = size.span_bytes();
      for (int trial = 0; trial < trials; ++trial) {
        pass work{trial % 2 == 0 ? limits.span : from(max_step_rows + 1, limits.span), {}, {}};
        const int start = from(0, lengths.context - work.rows);
        for (int done = 0, rows = 0; done < work.rows; done += rows) {
          rows = std::min(work.rows - done, from(0, 1) == 0 ? batch : from(1, std::min(batch, 70)));
          work.batches.push_back({{done, rows}, start + done + rows, true});
        }
        work.outputs.push_back({0, from(1, std::min(logit_batch, work.rows))});
        BOOST_TEST(measure_pass(size.model(), work).scratch_bytes <= planned,
                   "sm_" << architecture << ", batch " << batch << ", " << work.rows << " rows from " << start);
      }
    }
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(plans)

/// Far too slow under the sanitizers: --run_test=!@sweep leaves it out.
BOOST_AUTO_TEST_CASE(every_plan_fits_and_more_memory_is_never_slower, *boost::unit_test::label("sweep")) {
  sweep trials(4);
  for (const char* size : {"IQ3_XXS", "IQ3_S"}) {
    BOOST_TEST_INFO_SCOPE(size);
    flash_next model(size);
    if (size == std::string("IQ3_XXS")) model.add_head();
    const auto file = model.open();
    const published_encoder header;
    const auto encoder = header.for_model(file);
    for (int i = 0; i < 48; ++i) trials.try_one(file, i >= 32, i % 3 == 0 ? encoder : nullptr);
  }
  for_each_published([&](const char* name, const gguf::model& file) {
    BOOST_TEST_INFO_SCOPE(name);
    for (int i = 0; i < 5; ++i) trials.try_one(file, i == 4, nullptr);
  });
  BOOST_TEST(trials.planned > 4 * trials.refused);
}

BOOST_FIXTURE_TEST_CASE(no_span_needs_more_scratch_than_planned, flash_next) {
  add_head();
  const auto file = open();
  check_scratch(file, with_draft_head(read_config(file), file)->slice(44, 4), 20);
  for_each_published([](const char* name, const gguf::model& other) {
    BOOST_TEST_INFO_SCOPE(name);
    check_scratch(other, read_config(other).slice(3, 3), 4);  // Each has both of its kinds of layer there.
  });
}

BOOST_AUTO_TEST_CASE(other_architectures_run_on_any_card_and_on_none) {
  for_each_published([](const char* name, const gguf::model& file) {
    BOOST_TEST_INFO_SCOPE(name);
    const model_config model = read_config(file);
    for (const machine& host : {without_card(), with_card(8 * gib, 75), with_card(12 * gib), with_card(80 * gib, 90)}) {
      const plan p = make_plan(file, host, {});
      check_sound(p, host, model.layer_count(), model.experts);
      BOOST_TEST(p.stages.back().gpu.has_value() == !host.gpus.empty());
    }
  });
}

/// Global layers take 20 KiB a token. All 30 layers would take 220.
BOOST_AUTO_TEST_CASE(sliding_layers_do_not_grow_with_the_context) {
  const auto file = large_gemma4(true).open();
  const auto kv = [&](int context) {
    return make_plan(file, with_card(80 * gib), {.context = context}).stages[0].vram.sequences;
  };
  BOOST_TEST(kv(65'536) - kv(32'768) == 32'768U * 20 * 1024);
  BOOST_TEST(kv(2048) < 256 * mib);
}

BOOST_FIXTURE_TEST_CASE(the_cache_takes_what_is_left, flash_next) {
  const auto file = open();
  for (const int vram : {7, 12, 24, 44}) {
    const memory_use use = granted(file, with_card(vram * gib), {.context = 40960}).stages.back().vram;
    BOOST_TEST(use.budget - use.reserve - use.used() < 4 * mib);
  }
  const plan resident = granted(file, with_card(80 * gib), {.context = 40960});
  BOOST_TEST(resident.stages.back().expert_slots == 48 * 512);
  BOOST_TEST(resident.ram.experts == 0U);
}

BOOST_FIXTURE_TEST_CASE(the_draft_head_is_loaded_where_it_is_predicted_to_gain, flash_next) {
  add_head();
  const auto file = open();
  const plan roomy = granted(file, with_card(80 * gib), {}),
             plain = granted(file, with_card(80 * gib), {.drafts = false});
  BOOST_TEST((roomy.draft_head && roomy.draft_window == 8 && roomy.stages.back().expert_slots == 49 * 512));
  BOOST_TEST((!plain.draft_head && plain.draft_window == 1 && plain.given_up.empty()));
  BOOST_TEST(roomy.predicted_token_ms < plain.predicted_token_ms);
  BOOST_TEST(roomy.stages.back().vram.overhead > plain.stages.back().vram.overhead + 100 * mib);  // Seven more graphs.

  const plan tight = granted(file, with_card(6 * gib, 86, 16 * gib), {});
  BOOST_TEST(!tight.draft_head);
  BOOST_TEST(describe(tight).find("Gave up  the draft head") != std::string::npos);
}

/// On this host, a head cost decoding up to 7% on 6 and 12 GiB, and gained over 40% with everything in VRAM.
BOOST_FIXTURE_TEST_CASE(fast_ram_does_not_make_the_head_pay_where_experts_miss, flash_next) {
  add_head();
  const auto file = open();
  for (const int multiprocessors : {48, 132}) {
    for (const std::uint64_t vram : {6, 12, 80}) {
      machine host = with_card(vram * gib, 90, 100 * gib);
      host.gpus[0].multiprocessors = multiprocessors;
      host.gpus[0].bytes_per_second = 4.5e12;
      host.gpus[0].rates = {55e9, 150e9, 55e9, 150e9};
      const plan p = granted(file, host, {.context = 40960});
      BOOST_TEST((p.draft_head == (vram == 80) && p.draft_window > 1), describe(p));
    }
  }
}

BOOST_AUTO_TEST_CASE(two_unequal_cards_with_long_batches) {
  const flash_next model("IQ3_S");
  machine host = with_card(16 * gib, 120);
  add_card(host, 12 * gib, 86);
  for (const int batch : {8192, 7168}) {
    const plan p = granted(model.open(), host, {.devices = {0, 1}, .prefill_batch = batch});
    BOOST_TEST_REQUIRE(p.stages.size() == 2U);
    BOOST_TEST((p.stages[0].gpu->architecture == 120 && p.stages[1].gpu->architecture == 86));
  }
  BOOST_TEST(granted(model.open(), host, {.devices = {0, 1}, .layer_split = {30}}).stages.at(1).first_layer == 30);
}

BOOST_FIXTURE_TEST_CASE(a_6_gb_card_with_32_gb_of_ram, flash_next) {
  for (const std::uint64_t reserve : {150 * mib, 120 * mib}) {
    const plan p = granted(open(), with_card(6143 * mib, 86, 23 * gib),
                           {.vram_reserve = reserve, .context = 81'920, .kv = kv_format::k8v4});
    BOOST_TEST(p.stages.back().vram.reserve == reserve);
    BOOST_TEST((0 < p.stages.back().ram_slots && p.stages.back().ram_slots < p.stages.back().experts));
  }
}

BOOST_FIXTURE_TEST_CASE(the_full_context_on_12_gb, flash_next) {
  wishes wanted{.vram_reserve = 1728 * mib, .context = 262'144, .kv = kv_format::int8, .kv_resident = 32'768};
  for (const int batch : {6400, 5632, 3200}) {
    wanted.prefill_batch = batch;
    BOOST_TEST(granted(open(), with_card(12 * gib), wanted).kv_resident == 32'768);
  }
}

BOOST_AUTO_TEST_CASE(a_4_gib_card) {
  for (const char* size : {"IQ3_XXS", "IQ3_S"}) {
    const plan p = granted(flash_next(size).open(), with_card(4 * gib, 75, 16 * gib), {});
    BOOST_TEST(std::ranges::any_of(p.stages, [](const stage_plan& stage) { return stage.gpu.has_value(); }));
  }
}

BOOST_FIXTURE_TEST_CASE(yarn_allows_a_longer_context, flash_next) {
  BOOST_CHECK(granted(open(), with_card(80 * gib), {.context = 1 << 20, .yarn_factor = 4}).yarn_factor == 4.0);
}

BOOST_FIXTURE_TEST_CASE(byte_counts_agree_with_the_file_and_the_architecture, flash_next) {
  std::uint64_t experts = 0, dense = 0, shortened = 0;
  for (const auto& each : tensors) {
    if (each.name != "per_layer_token_embd.weight")
      (each.name.ends_with("_exps.weight") ? experts : dense) += each.bytes;
    if (each.name.find("hc_") != std::string::npos &&
        (each.name.ends_with("_down.weight") || each.name.ends_with("_up.weight")))
      shortened += each.bytes;
  }
  const plan p = granted(open(), with_card(12 * gib), {.kv_resident = 0});
  const stage_plan& card = p.stages.back();
  const auto close_above = [](std::uint64_t got, std::uint64_t least) {
    return least <= got && got < least + least / 100;
  };
  BOOST_TEST(p.context == 65536);
  BOOST_TEST(close_above(p.ram.experts, experts));
  BOOST_TEST(close_above(card.vram.dense + p.ram.dense, dense - shortened / 4));
  const plan exact = granted(open(), with_card(12 * gib), {.exact_weights = true});
  BOOST_TEST(close_above(exact.stages.back().vram.dense + exact.ram.dense, dense));
  // One recurrent state, and F16 keys, values and block keys for each token.
  BOOST_TEST(close_above(card.vram.sequences, 118'056'960 + std::uint64_t{25'344} * p.context));
  BOOST_TEST(p.given_up.empty());
  BOOST_TEST(describe(p).find(message("of 24576 experts, ", card.expert_slots + card.lent_slots, " in VRAM")) !=
             std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_default_context_shrinks_and_says_so, flash_next) {
  const machine host = without_card(7680 * mib);
  const plan p = make_plan(open(), host, {});
  check_sound(p, host);
  BOOST_TEST(p.context < 65536);
  BOOST_TEST_REQUIRE(p.given_up.size() == 1U);
  BOOST_TEST(describe(p).find(p.given_up[0]) != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(wishes_limit_a_larger_machine, flash_next) {
  const auto file = open();
  const machine host = with_card(80 * gib, 86, 128 * gib);
  const plan limited = make_plan(file, host, {.vram = {12 * gib}, .ram = 48 * gib, .threads = 3});
  check_sound(limited, with_card(12 * gib, 86, 48 * gib));
  BOOST_TEST(limited.stages.back().expert_slots ==
             make_plan(file, with_card(12 * gib, 86, 48 * gib), {}).stages.back().expert_slots);
  BOOST_TEST(limited.threads == 3);

  const plan on_cpu = make_plan(file, host, {.devices = {cpu_device}});
  check_sound(on_cpu, without_card(128 * gib));
  BOOST_TEST(!on_cpu.stages.back().gpu);
  BOOST_TEST(on_cpu.threads == host.cores);
}

BOOST_FIXTURE_TEST_CASE(the_prefix_cache_takes_spare_ram_and_vram_for_its_page_tables, flash_next) {
  constexpr std::uint64_t state = 118'056'960;
  const auto file = open();
  const plan roomy = granted(file, with_card(12 * gib), {});
  const plan none = granted(file, with_card(12 * gib), {.prefix_ram = 0});
  BOOST_TEST((roomy.ram.prefixes > 4 * gib && none.ram.prefixes == 0U));
  BOOST_TEST(roomy.ram.experts == none.ram.experts);
  const memory_use &with = roomy.stages[0].vram, &without = none.stages[0].vram;
  BOOST_TEST(with.sequences == without.sequences);
  BOOST_TEST(with.overhead - without.overhead >= roomy.ram.prefixes / 512);
  BOOST_TEST(with.overhead - without.overhead <= 32 * mib);
  BOOST_TEST(describe(roomy).find("prefix cache") != std::string::npos);

  const std::uint64_t least = granted(file, with_card(6 * gib, 86, 16 * gib), {}).ram.prefixes;
  BOOST_TEST((4 * state <= least && least < 6 * state));
  BOOST_TEST(granted(file, with_card(6 * gib, 86, 16 * gib), {.prefix_ram = 3 * gib}).ram.prefixes == 3 * gib);
  BOOST_TEST(granted(file, with_card(12 * gib), {.deterministic = true}).ram.prefixes == 0U);
  check_refused<does_not_fit>([&] { make_plan(file, with_card(12 * gib), {.prefix_ram = 64 * gib}); }, {"more RAM"});
}

BOOST_FIXTURE_TEST_CASE(a_default_plan_leaves_2_gib_of_ram, flash_next) {
  const auto file = open();
  machine host = with_card(6 * gib, 86, 23 * gib);
  const auto budget = [&](const wishes& wanted) { return make_plan(file, host, wanted).ram.budget; };
  BOOST_TEST((budget({}) == 21 * gib && usual_ram_bytes(host) == 21 * gib));
  BOOST_TEST(budget({.ram = 22 * gib}) == 22 * gib);
  BOOST_TEST(budget({.ram = 40 * gib}) == 23 * gib - 512 * mib);
  host.most_ram_bytes = 30 * gib;
  BOOST_TEST((budget({}) == 21 * gib && budget({.ram = 26 * gib}) == 26 * gib));
  BOOST_TEST(describe(make_plan(file, host, {.ram = 26 * gib})).find("calls free") != std::string::npos);
  host.system_ram_bytes = 64 * gib;  // In a container, whose limit leaves the desktop enough.
  BOOST_TEST(budget({}) == 23 * gib - 512 * mib);

  const plan tight = make_plan(file, without_card(6 * gib), {.context = 2048});
  BOOST_TEST((tight.ram.budget > 4 * gib && tight.ram.budget < 6 * gib - 512 * mib));
  BOOST_TEST(describe(tight).find("left to other programs") != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_small_model_takes_little_ram_for_prefixes, hollow_model) {
  const plan p = make_plan(open(), without_card(), {.context = 262'144});
  BOOST_TEST(p.ram.prefixes == 512 * mib);
}

BOOST_FIXTURE_TEST_CASE(caps_on_the_experts_hold, flash_next) {
  const auto file = open();
  for (const machine& host : {with_card(12 * gib), with_card(80 * gib)}) {
    const plan p = granted(file, host, {.vram_experts = 1200, .expert_ram = 10 * gib});
    BOOST_TEST((p.stages.size() == 1U && p.context == 65536));
    BOOST_TEST((p.stages[0].expert_slots >= 1200 && p.stages[0].expert_slots < 1800));
    BOOST_TEST((p.ram.experts <= 10 * gib && p.ram.experts > 10 * gib - 4 * mib));
    const plan bare = granted(file, host, {.vram_experts = 0, .expert_ram = 0});
    BOOST_TEST((bare.stages.back().expert_slots == 0 && bare.ram.experts == 0U));
  }
}

BOOST_FIXTURE_TEST_CASE(kv_stays_in_vram_if_it_may_not_be_pinned, flash_next) {
  const auto file = open();
  BOOST_TEST(granted(file, with_card(6 * gib), {.pin_limit = 4 * gib}).kv_resident > 0);
  const plan p = granted(file, with_card(6 * gib), {.kv_resident = 8192, .pin_limit = gib});
  BOOST_TEST((p.kv_resident == 0 && p.pin_limit == gib));
  BOOST_TEST(describe(p).find("--pin-limit") != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(measured_rates_count_unless_the_plan_must_repeat, flash_next) {
  const auto file = open();
  const machine usual = with_card(6 * gib, 86, 23 * gib);
  machine narrow = usual, slow = usual;
  narrow.gpus[0].rates = {.link = 6e9, .link_beside_cpu = 5e9};
  slow.disk_rate = 0.2e9;
  for (const machine& host : {narrow, slow}) {
    BOOST_TEST(granted(file, host, {}).predicted_token_ms > granted(file, usual, {}).predicted_token_ms);
    BOOST_TEST(granted(file, host, {.deterministic = true}).predicted_token_ms ==
               granted(file, usual, {.deterministic = true}).predicted_token_ms);
  }
}

BOOST_FIXTURE_TEST_CASE(a_card_with_a_display_keeps_a_larger_reserve, flash_next) {
  const auto file = open();
  machine host = with_card(12 * gib);
  BOOST_TEST(make_plan(file, host, {}).stages.back().vram.reserve == 128 * mib);
  host.gpus[0].drives_display = true;
  BOOST_TEST(make_plan(file, host, {}).stages.back().vram.reserve == 512 * mib);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
