// `moraine models`: the catalogue and the store, against a PC.
#pragma once

#include "hub/commands.hpp"
#include "hub/fit.hpp"
#include "hub/store.hpp"
#include "moraine/plan/plan.hpp"
#include "moraine/text/utf8.hpp"
#include "options/estimate.hpp"

namespace moraine::server::hub {

class overview {
 public:
  explicit overview(const models_options& options) : host_(survey(options)), stored_(store_.models()) {
    pc_.ram = options.wanted.ram.value_or(usual_ram_bytes(host_));
    for (const gpu_info& card : host_.gpus) pc_.vram.push_back(usual_vram_bytes(card));
    pc_.shortens = std::ranges::all_of(host_.gpus, [](const gpu_info& card) { return card.architecture >= 80; });
    if (!options.pc.is_described(options.wanted) && !options.wanted.ram) free_disk_ = store_.free_bytes();
    for (const catalogue_entry& entry : catalogue) rows_.push_back(row_for(entry));
    std::erase_if(stored_, [](const stored_model& model) { return find_entry(&catalogue_entry::name, model.name()); });
  }

  suggestion suggest() const {
    const auto first = [&](auto is_meant) {
      const auto found = std::ranges::find_if(rows_, [&](const row& each) { return each.placed && is_meant(each); });
      return found == rows_.end() ? nullptr : &*found;
    };
    suggestion found{table(), {}, false, {}, {}, store_.root()};
    const row* here = first([](const row& each) { return each.stored.has_value(); });
    const row* begun = first([](const row& each) { return each.unfinished && each.has_disk; });
    if (here || !stored_.empty()) {
      found.name = (here ? *here->stored : stored_.front().model_path()).string();
      found.is_here = true;
    } else if (const row* best = begun ? begun : recommended()) {
      found.name = best->entry->name;
      found.size = in_units(best->entry->download_bytes());
      found.licence = best->entry->licence;
    }
    return found;
  }

  std::string as_text() const {
    std::string text = table() + "`moraine plan -m NAME` says more.";
    text += "\nflash-next is Qwen3.8-Flash-Next. Its n-gram table, of 28.8 or 54.4 GB, stays on the SSD.\n";
    for (const stored_model& model : stored_) text += "Also here: " + model.name() + '\n';
    text += "Models are kept in " + store_.root().string() + "\n\n";

    const row* best = recommended();
    if (!best) return text + "None of these fits.\n";
    const std::string_view name = best->entry->name;
    text += std::format("Recommended: {}\n", name);
    if (!best->stored) text += std::format("  moraine pull {}\n", name);
    return text + std::format("  moraine serve -m {}\n", name);
  }

  std::string as_json() const {
    namespace json = boost::json;
    const auto path_of = [](const fs::path& path) { return detail::to_valid_utf8(path.string()); };
    json::array cards, models, others;
    for (const gpu_info& card : host_.gpus) cards.emplace_back(bytes_of(card));
    for (const row& each : rows_) {
      const catalogue_entry& entry = *each.entry;
      json::object model{{"name", entry.name},
                         {"repository", entry.repository},
                         {"quant", entry.quant},
                         {"revision", nullptr},
                         {"licence", entry.licence},
                         {"download_bytes", entry.download_bytes()},
                         {"disk_bytes", entry.disk_bytes()},
                         {"path", nullptr},
                         {"unfinished", each.unfinished},
                         {"fit", nullptr},
                         {"estimate", nullptr}};
      if (!entry.revision.empty()) model["revision"] = entry.revision;
      if (each.stored) model["path"] = path_of(*each.stored);
      if (const auto& placed = each.placed) {
        model["fit"] =
            json::object{{"vram_bytes", placed->vram}, {"ram_bytes", placed->ram}, {"ssd_bytes", placed->ssd}};
      }
      if (each.speed) model["estimate"] = estimate_json(*each.speed);
      models.emplace_back(std::move(model));
    }
    for (const stored_model& model : stored_) {
      others.emplace_back(json::object{{"name", model.name()}, {"path", path_of(model.model_path())}});
    }
    json::object all{{"vram_bytes", std::move(cards)}, {"ram_bytes", pc_.ram},        {"store", path_of(store_.root())},
                     {"models", std::move(models)},    {"others", std::move(others)}, {"recommended", nullptr}};
    if (const row* best = recommended()) all["recommended"] = best->entry->name;
    return serialize(all) + '\n';
  }

 private:
  struct row {
    const catalogue_entry* entry;
    std::optional<fit> placed;
    std::optional<speed_estimate> speed{};
    std::optional<fs::path> stored{};
    bool unfinished = false, has_disk = true;
  };

  /// Such as "6 cores, 11.1 GiB of VRAM (RTX 5070) and 30.0 GiB of RAM".
  std::string pc_in_words() const {
    const auto in_gib = [](std::uint64_t bytes) { return std::format("{:.1f} GiB", bytes / double{detail::gib}); };
    std::string cards, names;
    for (const gpu_info& card : host_.gpus) {
      cards += (cards.empty() ? "" : " + ") + in_gib(bytes_of(card));
      names += (names.empty() ? " (" : ", ") + card.name;
    }
    return std::format("{} cores, {} and {} of RAM{}", host_.cores,
                       cards.empty() ? "no GPU" : cards + " of VRAM" + names + ')', in_gib(pc_.ram),
                       free_disk_ ? " to spare, and " + in_units(*free_disk_) + " of disk" : "");
  }

  std::string table() const {
    std::string text = "With " + pc_in_words() + ":\n\n";
    const auto line = [&](const auto&... cells) {
      text += std::format("{:<19}{:>9}  {:<11}{:>6}{:>8}{:>12}{:>7}{:>7}  {}\n", cells...);
    };
    text += std::format("{:>55}{:>26}\n", "TOKENS/SECOND", "EXPERTS IN");
    line("NAME", "DOWNLOAD", "HERE", "ANSWER", "PROMPT", "VRAM", "RAM", "SSD", "ABOUT");
    for (const row& each : rows_) {
      const catalogue_entry& entry = *each.entry;
      const std::string here = each.stored ? "yes" : !each.has_disk ? "no room" : each.unfinished ? "unfinished" : "no";
      if (const auto& speed = each.speed) {
        line(entry.name, in_units(entry.download_bytes()), here, roughly(speed->decode), roughly(usual_prompt(*speed)),
             speed->experts.vram, speed->experts.ram, speed->experts.ssd, entry.about);
      } else {
        text += std::format("{:<19}{:>9}  {:<11}{:<40}  {}\n", entry.name, in_units(entry.download_bytes()), here,
                            each.placed ? "" : "too little memory", entry.about);
      }
    }
    return text + message("\n", estimate_caveat, ". The prompt has 4096 tokens.\n");
  }

  static std::uint64_t bytes_of(const gpu_info& card) { return card.free_bytes + card.context_bytes; }

  static double usual_prompt(const speed_estimate& speed) {
    return speed.prompts[std::min<std::size_t>(2, speed.prompts.size() - 1)].per_second;
  }

  static machine survey(const models_options& options) try {
    const bool described = options.pc.is_described(options.wanted);
    machine host = described ? options.pc.imagine(options.wanted) : survey_machine(options.wanted);
    if (!described) time_machine(host, options.wanted.threads.value_or(host.cores));
    host.cores = options.wanted.threads.value_or(host.cores);
    options.pc.apply_rates(host);
    for (gpu_info& card : host.gpus) assume_mid_range(card, options.pc, options.wanted);
    return host;
  } catch (const error& failure) {
    throw error(message(failure.what(), "; --vram SIZE, or --vram 0, lists the models without asking the GPU"));
  }

  row row_for(const catalogue_entry& entry) const {
    row found{&entry, estimate_fit(entry.sizes, pc_)};
    if (const auto& placed = found.placed; placed && entry.shape.layers > 0) {
      machine granted = host_;
      granted.free_ram_bytes = pc_.ram;
      found.speed = estimate_speed({entry.shape, entry.sizes.dense, entry.sizes.experts, entry.sizes.kv_token}, granted,
                                   placed->vram, placed->ssd, placed->context);
    }
    const fs::path folder = store_.root() / entry.name;
    std::uint64_t needed = entry.disk_bytes() + entry.checkpoint;
    bool shares_table = false;
    for (const stored_model& model : stored_) {
      if (model.folder == folder) found.stored = model.model_path();
      shares_table = shares_table || (!entry.hashes[1].empty() && model.has(&stored_file::id, entry.hashes[1]));
    }
    if (shares_table) needed -= entry.sizes.table;
    std::error_code absent;
    for (const auto& part : fs::directory_iterator(folder / stored_model::work_name, absent)) {
      found.unfinished = true;
      needed -= std::min(needed, size_of(part).value_or(0));
    }
    found.has_disk = found.stored || !free_disk_ || needed <= free_disk_;
    return found;
  }

  /// The best that needs no expert from the SSD. With a GPU, a large model that is half in memory beats a small one.
  const row* recommended() const {
    const row* slower = nullptr;
    for (const row& each : rows_) {
      if (!each.entry->general || !each.placed || !each.has_disk) continue;
      const bool large = each.entry->sizes.table > 0;
      if (each.placed->ssd == 0) return large || !slower ? &each : slower;
      if (large && each.placed->vram >= each.entry->sizes.dense && each.placed->share(each.placed->ssd) <= 0.5) {
        slower = &each;
      }
    }
    return slower;
  }

  store store_;
  machine host_;
  pc_memory pc_;
  std::vector<stored_model> stored_;        ///< After construction, only those outside the catalogue.
  std::optional<std::uint64_t> free_disk_;  ///< Unknown for another PC.
  std::vector<row> rows_;
};

}  // namespace moraine::server::hub
