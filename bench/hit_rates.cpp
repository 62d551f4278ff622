// Replays a real model's routing of a text through the expert cache, beside plain LRU and the best possible policy.
// Usage: bench_hit_rates MODEL.gguf TOKENS.npy
#include <cstdio>
#include <map>
#include <set>

#include "moraine/convert/npy.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/memory/expert_cache.hpp"
#include "moraine/model/config.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;

/// The experts of each layer of each token, in the order of decoding and numbered over all layers.
struct routing final : layer_probe {
  const model_config& c;
  int position = 0;
  std::vector<std::vector<int>> turns;

  routing(const model_config& config, std::size_t tokens) : c(config), turns(tokens * config.layers.size()) {}

  void values(probed /*what*/, int /*layer*/, int /*first*/, int /*rows*/, std::span<const float> /*all*/) override {}
  void blocks(int /*layer*/, int /*first*/, int /*rows*/, std::span<const std::int32_t> /*chosen*/) override {}
  void experts(int layer, int first, int /*rows*/, std::span<const std::int32_t> chosen) override {
    for (int pair = 0; pair < std::ssize(chosen); ++pair) {
      turns[at(position + first + pair / c.experts_used, c.layer_count()) + layer].push_back(layer * c.experts +
                                                                                             chosen[pair]);
    }
  }
};

/// As RAM in front of the disk: an expert gets a slot only from a less worthy one.
int hits_by_worth(const routing& trace, int slots) {
  const std::vector<expert_layout> layers(trace.c.layers.size(), {.bytes = 1});
  std::vector<const std::byte*> addresses(trace.c.all_experts());
  expert_worth worth(trace.c.layer_count(), trace.c.experts, {});
  expert_cache cache(layers, trace.c.experts, std::vector<std::byte*>(slots), addresses.data(), worth);
  int hits = 0;
  for (int turn = 0; turn < std::ssize(trace.turns); ++turn) {
    worth.next_turn();
    worth.age(turn % trace.c.layer_count(), turn / trace.c.layer_count());
    for (const int expert : trace.turns[turn]) {
      worth.pick(expert);
      worth.use(expert);
      hits += cache.holds(expert) ? 1 : 0;
    }
    for (const int expert : trace.turns[turn]) {
      if (!cache.holds(expert)) cache.admit(expert, worth.of(expert));
    }
  }
  return hits;
}

/// Keeps the experts with the highest `priority(turn, expert)`, as given when each was last picked.
template <class Priority>
int hits_by(const routing& trace, int slots, Priority priority) {
  std::map<int, int> held;
  std::set<std::pair<int, int>> order;
  int hits = 0;
  for (int turn = 0; turn < std::ssize(trace.turns); ++turn) {
    for (const int expert : trace.turns[turn]) {
      if (held.contains(expert)) hits += static_cast<int>(order.erase({held[expert], expert}));
      order.emplace(held[expert] = priority(turn, expert), expert);
    }
    while (std::ssize(order) > slots) held.erase(order.extract(order.begin()).value().second);
  }
  return hits;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3) throw error("usage: bench_hit_rates MODEL.gguf TOKENS.npy");
  const gguf::model file(arguments[1]);
  const auto [shape, tokens] = read_npy<token>(arguments[2]);
  const auto config = read_config(file);
  if (config.experts == 0) throw unsupported("this model has no experts");
  const wishes wanted{.context = static_cast<int>(tokens.size())};
  const plan chosen = make_plan(file, survey_machine(wanted), wanted);
  const auto model = load_runner(file, chosen, {});
  const int sequence = model->open();
  routing trace(config, tokens.size());
  for (; trace.position < chosen.context; trace.position += chosen.span) {
    const auto part = std::span(tokens).subspan(trace.position, std::min(chosen.span, chosen.context - trace.position));
    model->step(std::array{segment{sequence, part}}, {.probe = &trace});
  }

  const int turns = static_cast<int>(trace.turns.size());
  const auto soonest_again = [&](int turn, int expert) {
    do turn += config.layer_count();
    while (turn < turns && std::ranges::count(trace.turns[turn], expert) == 0);
    return -turn;
  };
  std::puts("Hits in % from an empty cache\nExperts held   Ours    LRU   Best");
  for (const int percent : {10, 20, 30, 50, 75}) {
    const int slots = config.all_experts() * percent / 100;
    const double scale = 100.0 / turns / config.experts_used;
    std::printf("%11d%% %6.1f %6.1f %6.1f\n", percent, scale * hits_by_worth(trace, slots),
                scale * hits_by(trace, slots, [](int turn, int /*expert*/) { return turn; }),
                scale * hits_by(trace, slots, soonest_again));
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
