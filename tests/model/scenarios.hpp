// Ways of feeding a runner, each of which holds what it gets to a fixture.
#pragma once

#include <numeric>

#include "model/session.hpp"
#include "moraine/check/layer_record.hpp"

namespace moraine::test {

inline void in_one_step(session& s) {
  for (const sample& text : s.samples) {
    reader whole = s.open(text);
    s.read(whole, {session::context});
    s.finish(whole);
  }
}

inline void token_by_token(session& s) {
  reader single = s.open(s.samples[0]);
  s.read(single, {1});
  s.finish(single);
}

inline void in_odd_chunks(session& s) {
  reader chunked = s.open(s.samples[0]);
  s.read(chunked, odd_sizes);
  s.finish(chunked);
}

inline void with_few_logits(session& s) {
  reader r = s.open(s.samples[0]);
  for (const auto& [count, rows] : {std::pair{20, 0}, {3, 0}, {1, 0}, {23, 1}, {5, 2}, {2, 1}, {21, 17}, {1, 1}}) {
    s.step({{r, count, rows}});
  }
  s.finish(r);
}

inline void ragged_long_steps(session& s) {
  reader ahead = s.open(s.samples[0]), behind = s.open(s.samples[0]), other = s.open(s.samples.back());
  const int most = std::min(s.chosen.span - 12, 71);
  s.step({{ahead, 13}});
  while (behind.position < 90) {
    s.step({{ahead, most}, {behind, 9}, {other, 1}});
    s.step({{other, 3}, {behind, most}, {ahead, 2}});
  }
  s.finish(ahead, " ahead"), s.finish(behind, " behind"), s.finish(other, " beside them");
}

inline void ragged_steps(session& s) {
  reader ahead = s.open(s.samples[0]), behind = s.open(s.samples[0]), other = s.open(s.samples.back());
  s.read(ahead, {45}, 45);
  for (int round = 0; round < 5; ++round) {  // Takes both across the QSA budget, and one into its second page.
    s.step({{ahead, 1}, {behind, 1}});
    s.step({{other, 1}, {behind, 1}, {ahead, 1}});
    s.step({{behind, 4}, {other, 1}, {ahead, 3}});
    s.step({{ahead, 2}, {behind, 3}, {other, round % 3}});
  }
  s.finish(ahead, " ahead"), s.finish(behind, " behind"), s.finish(other, " beside them");
}

/// Three copies are made during one step. One goes astray, and neither the original nor the others may notice.
inline void resume(session& s, int start, int count, int early_after, int late_after) {
  const sample& text = s.samples[0];
  reader original = s.open(text), early = s.open(text), late = s.open(text), astray = s.open(text);
  s.read(original, {start}, start);
  s.step({{.to = original,
           .count = count,
           .saves = {{early_after, &early}, {early_after, &astray}, {late_after, &late}}}});
  s.scribble(astray.sequence, 70);
  s.read(early, {1, 3, 20}, 24);
  s.read(original, {1, 12}, 13);
  s.finish(original, message(" saved from at ", start, "+", count));
  s.scribble(astray.sequence, 130);  // Takes whatever pages the original gave back.
  s.read(late, {9, 1, 2}, 12);
  s.read(early, {4}, 4);
  s.finish(early, message(" resumed at ", start, "+", early_after));
  s.finish(late, message(" resumed at ", start, "+", late_after));
  s.engine().close(astray.sequence);
}

inline void resumed_in_mid_span(session& s) {
  const int count = std::min(s.chosen.span, 75), start = 90 - count;
  resume(s, start, count, count - 20, count - 7);  // The later copy has just read the token that cuts n-grams.
}

inline void resumed_at_the_edges(session& s) {
  resume(s, 0, 20, 1, 20);
  resume(s, 50, 20, 14, 15);  // On a page boundary, and just after.
  resume(s, 40, 5, 2, 3);     // Inside a step.
}

inline void after_a_full_context(session& s) {
  for (int round = 0; round < 2; ++round) {  // A page that was not given back would be missed the second time.
    const int filler = s.engine().open();
    s.scribble(filler, session::context - 1);
    s.scribble(filler, 1);
    check_refused<bad_request>([&] { s.scribble(filler, 1); }, {"context"});
    s.engine().close(filler);
  }
  reader next = s.open(s.samples[0]);
  s.read(next, {1, 2, 40}, 86);
  s.finish(next);
}

inline void after_cancelling(session& s) {
  reader bystander = s.open(s.samples[0]);
  s.read(bystander, {21}, 21);
  const int doomed = s.engine().open();
  int polls = 0, rows = 0;
  const segment prompt{doomed, std::span(s.samples[0].tokens).last(std::min(s.chosen.span, 70))};
  const bool done = s.engine().step(std::array{prompt}, {.logits = [&](int, int, std::span<const float>) { ++rows; },
                                                         .cancelled = [&] { return ++polls == 2; }});
  BOOST_CHECK_MESSAGE(!done && polls == 2 && rows == 0, s.where() << ": the step went on");
  s.engine().close(doomed);
  reader next = s.open(s.samples[0]);
  s.read(next, {1, 22}, 46);
  s.read(bystander, {1, 22}, 46);
  s.finish(next, " in its place"), s.finish(bystander, " beside it");
}

inline void check_choices(const session& s, const sample& text, const layer_record& record) {
  const auto experts = text.array<std::int32_t>("experts");
  const auto weights = text.array<float>("expert_weights");
  const int tokens = experts.shape[1], used = experts.shape[2];
  for (int layer = 0; layer < experts.shape[0]; ++layer) {
    const recorded_layer& got = record.layers.at(layer);
    const std::string where = message(s.where(), ", ", text.name, " layer ", layer);
    differences weight_errors;
    for (int t = 0; t < tokens; ++t) {
      const auto expected = std::span(experts.values).subspan(at(layer * tokens + t, used), used);
      if (!std::ranges::is_permutation(got.experts[t], expected)) {
        BOOST_ERROR(where << ": other experts, first at position " << t);
        break;
      }
      std::vector<float> in_our_order;
      for (const int e : got.experts[t]) {
        in_our_order.push_back(weights.values[&*std::ranges::find(expected, e) - experts.values.data()]);
      }
      weight_errors.add(t, got.values.at(probed::expert_weights)[t], in_our_order.data(), f16_arithmetic.worst / 2);
    }
    // A softmax moves by at most half of what its logits do.
    weight_errors.check(where + " expert weights", {f16_arithmetic.worst / 2, f16_arithmetic.rms / 2});
  }

  if (!exists(std::filesystem::path(text.stem.string() + ".qsa_blocks.npy"))) return;
  const auto blocks = text.array<std::int32_t>("qsa_blocks");
  const auto& got = record.layers.rbegin()->second.blocks;
  const int budget = blocks.shape[2];
  int t = 0;
  while (t < tokens && std::ranges::equal(got[t], std::span(blocks.values).subspan(at(t, budget), budget))) ++t;
  BOOST_CHECK_MESSAGE(t == tokens, s.where() << ", " << text.name << ": other blocks, first at position " << t);
}

/// Values inside a layer get the logits' tolerance, in proportion to their size.
inline void check_values(const session& s, const sample& text, const layer_record& record, tolerance limit) {
  using enum probed;
  for (const auto& [what, name] :
       {std::pair{mixer_in, "mixer_in"}, {mixer_out, "mixer_out"}, {ffn_in, "moe_in"}, {ffn_out, "moe_out"}}) {
    const auto expected = text.array<float>(name);
    const std::int64_t tokens = expected.shape[1], width = expected.shape[2];
    for (int layer = 0; layer < expected.shape[0]; ++layer) {
      const auto own = std::span(expected.values).subspan(layer * tokens * width, tokens * width);
      const double size = std::sqrt(std::inner_product(own.begin(), own.end(), own.begin(), 0.0) / std::ssize(own));
      const tolerance scaled{limit.worst * size / logit_deviation, limit.rms * size / logit_deviation};
      differences errors;
      for (int t = 0; t < tokens; ++t) {
        const auto got = record.layers.at(layer).values.at(what)[t];
        BOOST_REQUIRE_EQUAL(std::ssize(got), width);
        errors.add(t, got, &own[t * width], scaled.worst);
      }
      errors.check(message(s.where(), ", layer ", layer, " ", name), scaled);
    }
  }
}

inline void probe_sample(session& s, const sample& text, int step) {
  s.scenario = message("probed in steps of ", step);
  layer_record record;
  reader r = s.open(text);
  for (; r.left() > 0; record.position = r.position) s.step({{r, std::min(step, s.chosen.span)}}, &record);
  if (text.name == "short") check_values(s, text, record, f16_arithmetic);
  check_choices(s, text, record);
  s.finish(r);
}

inline void inside_the_layers(session& s) {
  for (const int step : {16, 3, 1}) probe_sample(s, s.samples[1], step);
  for (const int step : {session::context, 7}) probe_sample(s, s.samples[0], step);
}

/// One pass of each kind, for runs under a sanitizer.
inline void every_path_once(session& s) {
  reader first = s.open(s.samples[0]), copy = s.open(s.samples[0]), other = s.open(s.samples.back());
  s.step({{.to = first, .count = std::min(s.chosen.span, 70), .saves = {{19, &copy}}}});
  s.step({{first, 1}});
  s.step({{copy, 8}});
  s.step({{other, 2}, {first, 3}});
  s.step({{first, 11}, {other, 1}, {copy, 10}});
  s.step({{copy, 1}});
  s.finish(first), s.finish(copy, " resumed"), s.finish(other, " beside them");
}

inline void around_the_batch(session& s) {
  const int batch = s.chosen.batch;
  reader r = s.open(s.samples[0]);
  s.read(r, {1, batch - 1, batch, batch + 1}, 3 * batch + 1);
  s.finish(r);
}

struct scenario {
  const char* name;
  void (*play)(session&);
};

inline const std::vector<scenario> all_scenarios{{"in one step", in_one_step},
                                                 {"token by token", token_by_token},
                                                 {"in odd chunks", in_odd_chunks},
                                                 {"with few logits", with_few_logits},
                                                 {"ragged long steps", ragged_long_steps},
                                                 {"ragged windows", ragged_steps},
                                                 {"resumed in mid-span", resumed_in_mid_span},
                                                 {"resumed at the edges", resumed_at_the_edges},
                                                 {"after a full context", after_a_full_context},
                                                 {"after cancelling", after_cancelling}};

/// Those in which the sizes of batch and span change the work.
inline const std::vector<scenario> span_scenarios{{"in one step", in_one_step},
                                                  {"in odd chunks", in_odd_chunks},
                                                  {"ragged long steps", ragged_long_steps},
                                                  {"resumed in mid-span", resumed_in_mid_span}};

/// Steps, spans, copies and a cancelled step, for plans that differ in where things are kept.
inline const std::vector<scenario> place_scenarios{{"ragged windows", ragged_steps},
                                                   {"in odd chunks", in_odd_chunks},
                                                   {"resumed in mid-span", resumed_in_mid_span},
                                                   {"after cancelling", after_cancelling}};

inline const std::vector<scenario> one_of_each{{"every path once", every_path_once}};

/// All on one runner, so that each scenario starts from the memory and the expert cache that the last one left.
inline void play(const tiny_model& model, const setting& how, const std::vector<scenario>& scenarios) {
  with_session(model, how, [&](session& s) {
    for (const auto& each : scenarios) {
      s.scenario = each.name;
      each.play(s);
    }
  });
}

}  // namespace moraine::test
