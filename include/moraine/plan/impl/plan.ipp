// Checks the wishes, steps down from those that do not fit, and words the refusals.
#pragma once

#include "moraine/plan/commit_limit.hpp"
#include "moraine/plan/search.hpp"

namespace moraine {
namespace detail {

class planner {
 public:
  planner(const gguf::model& file, machine host, const wishes& wanted, std::uint64_t most_ram)
      : file_(file),
        host_(std::move(host)),
        wanted_(wanted),
        ram_(host_, wanted, most_ram),
        c_(read_config(file, wanted.yarn_factor)) {
    if (wanted.devices == std::vector{cpu_device}) host_.gpus.clear();
    for (gpu_info& each : host_.gpus) each = within_budget(each);
    wanted_.pin_limit = pin_limit_for(host_, wanted);
    pin_limit_is_wished_ = wanted.pin_limit && wanted.pin_limit == wanted_.pin_limit;
    if (wanted.deterministic) {  // Rounding depends on the plan, so that must not depend on a measurement.
      for (gpu_info& each : host_.gpus) each.rates = {};
      host_.disk_rate = machine{}.disk_rate;
    }
    check_wishes();
    check_kernels();
    if (wanted.drafts && wanted.draft_head && !wanted.deterministic) with_head_ = with_draft_head(c_, file);
  }

  plan choose() {
    const int asked = wanted_.context.value_or(std::min(default_context, c_.trained_context));
    std::vector<std::string> given_up;
    for (int context = asked;; context /= 2) {
      auto found = best_search(context, {});
      const bool last = wanted_.context || context / 2 < least_context;
      if (!found->fits() && last) found = with_more_ram(std::move(found), context, given_up);
      const plan_search& search = *found;
      // A default context must not crowd the experts out of RAM.
      const auto& ram = search.best().ram;
      const bool crowds = search.best().ram_share < 1 && ram.sequences > ram.budget / 4;
      if (last || (search.fits() && !crowds)) return with_batch(search, context, std::move(given_up));
      if (context != asked) continue;
      given_up.push_back(
          search.fits()
              ? std::format("the default context of {} tokens, to leave RAM for experts", asked)
              : std::format("the default context of {} tokens, which needs {}", asked, shortfall(search.best())));
    }
  }

 private:
  static constexpr int default_context = 65536, least_context = 2048, longest_batch = 32768;

  /// With the draft head or without.
  std::unique_ptr<plan_search> best_search(int context, std::optional<int> batch) const {
    auto plain = std::make_unique<plan_search>(file_, c_, host_, wanted_, ram_.usual, context, batch);
    if (!with_head_) return plain;
    auto drafting = std::make_unique<plan_search>(file_, *with_head_, host_, wanted_, ram_.usual, context, batch);
    return std::move(drafting->best().beats(plain->best()) ? drafting : plain);
  }

  /// Takes what it must of the RAM that is usually left to other programs, or else refuses.
  std::unique_ptr<plan_search> with_more_ram(std::unique_ptr<plan_search> nearest, int context,
                                             std::vector<std::string>& given_up) {
    const std::uint64_t before = ram_.usual;
    for (const std::uint64_t budget : {before + shortfall_of(nearest->best().ram), ram_.most}) {
      if (budget <= ram_.usual || budget > ram_.most) continue;
      ram_.usual = budget;
      nearest = best_search(context, {});
      if (!nearest->fits()) continue;
      given_up.push_back(std::format("{} of the RAM that is usually left to other programs; --ram takes more",
                                     in_units(budget - before)));
      return nearest;
    }
    refuse(nearest->best(), context);
  }

  plan with_batch(const plan_search& free, int context, std::vector<std::string> given_up) const {
    std::optional<plan> chosen;
    if (const auto batch = wanted_.prefill_batch; batch > context) {
      given_up.push_back(std::format("a prefill batch of {}, which is longer than the context", *batch));
    } else if (batch) {
      const auto fixed = best_search(context, batch);
      if (fixed->fits()) {
        chosen = finish(*fixed);
      } else {
        given_up.push_back(std::format("a prefill batch of {}, which needs {}", *batch, shortfall(fixed->best())));
      }
    }
    if (!chosen) chosen = finish(free);
    if (wanted_.kv_resident > 0 && chosen->kv_resident == 0)
      given_up.push_back(message("KV in RAM, which is only for sparse attention on a GPU",
                                 pin_limit_is_wished_ ? ", and must be within --pin-limit"
                                 : wanted_.pin_limit  ? ", and must be within what Windows lets it pin"
                                                      : ""));
    if (wanted_.deterministic && wanted_.prefix_ram > 0U)
      given_up.emplace_back("the prefix cache, as a cached prompt is rounded differently");
    const auto outbid = [&](const char* what) {
      given_up.push_back(std::format("{}, which is predicted to gain less than its memory does for the weights", what));
    };
    if (with_head_ && !chosen->draft_head) outbid("the draft head");
    if (wanted_.drafts && !wanted_.deterministic && chosen->draft_window == 1) outbid("prompt lookup");
    chosen->given_up = std::move(given_up);
    return *chosen;
  }

  /// A GPU's transfer buffers and KV are pinned first, and experts get the rest.
  plan finish(const plan_search& search) const {
    plan chosen = search.finish();
    const auto pinnable = pinnable_bytes(host_);
    if (!pinnable) return chosen;
    std::uint64_t required = 0;
    for (const placed_stage& s : search.best().stages) {
      if (s.option)
        required += s.costs->host_buffers + s.costs->host_sequences(s.first, s.end) + s.costs->transit + loading_bytes;
    }
    if (required > *pinnable) {
      throw does_not_fit(std::format(
          "{} does not fit: the GPU needs {} of pinned RAM for its transfers, and Windows has only {} of shared GPU "
          "memory left. Close programs that use the card, or use --device cpu",
          file_.path().string(), in_units(required), in_units(*pinnable)));
    }
    if (!pin_limit_is_wished_ && required + chosen.ram.experts > chosen.pin_limit) {
      chosen.reasons.push_back(
          std::format("Windows limits pinned RAM: the plan takes {}, and experts beyond that are slower",
                      in_units(std::max(required, *chosen.pin_limit))));
    }
    return chosen;
  }

  static void require(bool holds, const std::string& otherwise) {
    if (!holds) throw unsupported(otherwise);
  }

  void check_wishes() const {
    const int gpus = static_cast<int>(host_.gpus.size()), context = wanted_.context.value_or(1);
    require(context >= 1 && context <= c_.trained_context,
            std::format("--context {} is outside this model's range of 1 to {} tokens; --yarn stretches it", context,
                        c_.trained_context));
    require(wanted_.threads.value_or(1) >= 1 && wanted_.sequences >= 1, "threads and sequences must be at least 1");
    require(wanted_.vram_experts.value_or(0) >= 0, "the number of experts in VRAM cannot be negative");
    require(wanted_.kv_resident.value_or(0) >= 0, "--kv-resident cannot be negative");
    require(wanted_.prefill_batch.value_or(1) >= 1 && wanted_.prefill_batch <= longest_batch,
            std::format("--prefill-batch must be from 1 to {}", longest_batch));
    require(gpus <= std::min(max_gpus, c_.layer_count()),
            std::format("--device: at most {} GPUs can share this model", std::min(max_gpus, c_.layer_count())));
    require(gpus == 0 || wanted_.vram.empty() || std::ssize(wanted_.vram) == gpus,
            std::format("--vram needs one size for each of {} GPUs", gpus));
    const auto& split = wanted_.layer_split;
    require(split.empty() || (std::ssize(split) + 1 == gpus && split.front() > 0 && split.back() < c_.layer_count() &&
                              std::ranges::adjacent_find(split, std::greater_equal{}) == split.end()),
            std::format("--layer-split needs one rising number from 1 to {} for each GPU after the first",
                        c_.layer_count() - 1));
    require(std::ranges::all_of(wanted_.expert_ranking,
                                [&](int expert) { return expert >= 0 && expert < c_.all_experts(); }),
            "the expert ranking names an expert that this model lacks");
  }

  void check_kernels() const {
    const auto prefix = file_.path().string() + ": unsupported: ";
    const auto on_gpu = [&](bool holds, const std::string& what) {
      require(holds || host_.gpus.empty(), prefix + "the GPU kernels need " + what + "; use --device cpu");
    };
    for (const layer_config& layer : c_.layers) {
      if (layer.recurrent()) continue;
      const attention_config& a = layer.attention;
      const bool usual_heads = std::ranges::count(cuda::attention_head_sizes, a.head_size) > 0;
      std::string heads = "attention heads of ";
      for (const int& size : cuda::attention_head_sizes) {
        const auto left = &cuda::attention_head_sizes.back() - &size;
        heads += message(size, left == 1 ? " or " : ", ");
      }
      heads += message("not ", a.head_size);
      require(usual_heads || wanted_.kv == kv_format::f16, message(prefix, "quantized KV needs ", heads));
      on_gpu(usual_heads, heads);
      on_gpu(a.heads / a.kv_heads <= 16, "at most 16 query heads for each KV head");
    }
    on_gpu(c_.delta.size == 0 || c_.delta.size == cuda::delta_size,
           std::format("DeltaNet heads of 128, not {}", c_.delta.size));
  }

  static std::string shortfall(const placement& p) {
    std::string text;
    const auto add = [&](const memory_use& use, const char* name) {
      if (use.fits()) return;
      text += std::format("{}{} more {} than the {} it may use", text.empty() ? "" : " and ",
                          in_units(shortfall_of(use)), name, in_units(use.budget));
    };
    for (const auto& each : p.stages) add(each.vram, "VRAM");
    add(p.ram, "RAM");
    return text;
  }

  [[noreturn]] void refuse(const placement& nearest, int context) const {
    std::string advice = "Free that much memory";
    const auto enough = [](const memory_use& use) {
      return std::format("{}MiB", ceil_div(use.budget + shortfall_of(use), mib));
    };
    std::string vram, flags;
    for (const auto& each : nearest.stages) vram += each.option ? (vram.empty() ? "" : ",") + enough(each.vram) : "";
    if (!wanted_.vram.empty() && nearest.shortfall > shortfall_of(nearest.ram)) flags += " --vram " + vram;
    if (wanted_.ram && !nearest.ram.fits()) flags += " --ram " + enough(nearest.ram);
    if (!flags.empty()) advice += ", or allow" + flags;
    const auto fits = [&](const machine& host, int tokens) {
      return plan_search(file_, c_, host, wanted_, ram_.most, tokens, {}).fits();
    };
    int shorter = context / 2;
    if (shorter >= least_context && fits(host_, least_context)) {
      while (shorter > least_context && !fits(host_, shorter)) shorter /= 2;
      advice += std::format(", or use --context {}", std::max(shorter, least_context));
    } else if (!host_.gpus.empty() && fits({{}, host_.free_ram_bytes, host_.cores}, context)) {
      advice += ", or use --device cpu";
    }
    throw does_not_fit(std::format("{} does not fit: with a context of {} tokens it needs {}. {}",
                                   file_.path().string(), context, shortfall(nearest), advice));
  }

  const gguf::model& file_;
  machine host_;
  wishes wanted_;
  bool pin_limit_is_wished_ = false;
  ram_budget ram_;
  model_config c_;
  std::optional<model_config> with_head_;
};

}  // namespace detail

gpu_info imagined_gpu(int architecture, std::uint64_t bytes) {
  if (architecture < 75)
    throw unsupported(std::format("sm_{} is older than sm_75, the oldest that Moraine runs on", architecture));
  // Those of the largest card that we measured, so that a plan which fits here fits any card of this size.
  constexpr int multiprocessors = 132;
  const std::uint64_t context = std::min(bytes, 530 * detail::mib);
  return {-1,
          std::format("a card with {} free", detail::in_units(bytes)),
          architecture,
          multiprocessors,
          bytes - context,
          context};
}

std::uint64_t usual_ram_bytes(const machine& host) {
  std::uint64_t room = host.commit_bytes.value_or(UINT64_MAX);
  room -= std::min(room, detail::ram_budget::least_left);
  for (const gpu_info& gpu : host.gpus) room -= std::min(room / 2, usual_vram_bytes(gpu));
  return detail::ram_budget(host, {}, room).usual;
}

std::uint64_t usual_vram_bytes(const gpu_info& gpu) {
  const gpu_info granted = detail::within_budget(gpu);
  const std::uint64_t bytes = granted.free_bytes + granted.context_bytes;
  return bytes - std::min(bytes, detail::usual_reserve(granted));
}

plan make_plan(const gguf::model& file, const machine& host, const wishes& wanted) {
  const bool has_gpu = !host.gpus.empty() && wanted.devices != std::vector{cpu_device};
  return detail::plan_with_pictures(wanted, has_gpu, [&](const wishes& own) {
    return detail::plan_within_commit(host, file.path().string(), [&](const machine& allowed, std::uint64_t most_ram) {
      return detail::planner(file, allowed, own, most_ram).choose();
    });
  });
}

}  // namespace moraine
