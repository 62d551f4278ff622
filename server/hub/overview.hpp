// `moraine models`: the catalogue and the store, against a PC.
#pragma once

#include <cmath>

#include "hub/commands.hpp"
#include "hub/fit.hpp"
#include "hub/store.hpp"
#include "moraine/plan/plan.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server::hub {

class overview {
 public:
  explicit overview(const models_options& options) : pc_(survey(options)), stored_(store_.models()) {
    if (options.vram.empty() && !options.ram) free_disk_ = store_.free_bytes();
    for (const catalogue_entry& entry : catalogue) rows_.push_back(row_for(entry));
    std::erase_if(stored_, [](const stored_model& model) { return find_entry(&catalogue_entry::name, model.name()); });
  }

  std::string as_text() const {
    const auto in_gib = [](std::uint64_t bytes) { return std::format("{:.1f} GiB", bytes / double{detail::gib}); };
    std::string cards;
    for (const std::uint64_t card : pc_.vram) cards += (cards.empty() ? "" : " + ") + in_gib(card);
    std::string text =
        std::format("With {} and {} of RAM{}:\n\n", cards.empty() ? "no GPU" : cards + " of VRAM", in_gib(pc_.ram),
                    free_disk_ ? " to spare, and " + in_units(*free_disk_) + " of disk" : "");
    const auto line = [&](const auto&... cells) { text += std::format("{:<19}{:>9}  {:<11}{:<28}{}\n", cells...); };
    line("NAME", "DOWNLOAD", "HERE", "WEIGHTS IN", "ABOUT");
    for (const row& each : rows_) {
      const std::string here = each.stored ? "yes" : !each.has_disk ? "no room" : each.unfinished ? "unfinished" : "no";
      line(each.entry->name, in_units(each.entry->download_bytes()), here, in_words(each.placed), each.entry->about);
    }
    text += "\nflash-next is Qwen3.8-Flash-Next. Its 28.8 GB n-gram table stays on the SSD, and all sizes share it.\n";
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
    json::array models, others;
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
                         {"fit", nullptr}};
      if (!entry.revision.empty()) model["revision"] = entry.revision;
      if (each.stored) model["path"] = path_of(*each.stored);
      if (const auto& placed = each.placed) {
        model["fit"] =
            json::object{{"vram_bytes", placed->vram}, {"ram_bytes", placed->ram}, {"ssd_bytes", placed->ssd}};
      }
      models.emplace_back(std::move(model));
    }
    for (const stored_model& model : stored_) {
      others.emplace_back(json::object{{"name", model.name()}, {"path", path_of(model.model_path())}});
    }
    json::object all{{"vram_bytes", json::array(pc_.vram.begin(), pc_.vram.end())},
                     {"ram_bytes", pc_.ram},
                     {"store", path_of(store_.root())},
                     {"models", std::move(models)},
                     {"others", std::move(others)},
                     {"recommended", nullptr}};
    if (const row* best = recommended()) all["recommended"] = best->entry->name;
    return serialize(all) + '\n';
  }

 private:
  struct row {
    const catalogue_entry* entry;
    std::optional<fit> placed;
    std::optional<fs::path> stored{};
    bool unfinished = false, has_disk = true;
  };

  static pc_memory survey(const models_options& options) try {
    const machine host = survey_machine(options.vram.empty() ? wishes{} : wishes{.devices = {cpu_device}});
    pc_memory pc{options.vram, options.ram.value_or(usual_ram_bytes(host))};
    std::erase(pc.vram, 0);
    for (const gpu_info& card : host.gpus) pc.vram.push_back(card.free_bytes + card.context_bytes);
    return pc;
  } catch (const error& failure) {
    throw error(message(failure.what(), "; --vram SIZE, or --vram 0, lists the models without asking the GPU"));
  }

  row row_for(const catalogue_entry& entry) const {
    row found{&entry, estimate_fit(entry.sizes, pc_)};
    const fs::path folder = store_.root() / entry.name;
    std::uint64_t needed = entry.disk_bytes() + entry.checkpoint;
    bool shares_table = false;
    for (const stored_model& model : stored_) {
      if (model.folder == folder) found.stored = model.model_path();
      shares_table = shares_table || (entry.sizes.table > 0 && model.has(&stored_file::id, entry.hashes[1]));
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

  static std::string in_words(const std::optional<fit>& placed) {
    if (!placed) return "too little memory";
    std::string words;
    for (const auto& [tier, bytes] : {std::pair{"VRAM", placed->vram}, {"RAM", placed->ram}, {"SSD", placed->ssd}}) {
      if (bytes == 0) continue;
      const double share = placed->share(bytes);
      words += (words.empty() ? "" : " ") + std::string(tier);
      if (share < 1) words += std::format(" {}%", std::clamp(std::lround(100 * share), 1L, 99L));
    }
    return words;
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
  pc_memory pc_;
  std::vector<stored_model> stored_;        ///< After construction, only those outside the catalogue.
  std::optional<std::uint64_t> free_disk_;  ///< Unknown for another PC.
  std::vector<row> rows_;
};

}  // namespace moraine::server::hub
